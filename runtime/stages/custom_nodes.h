#pragma once

#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/stages/stage_value.h"

namespace cuelight {

// Computes a custom node between two stages. Its operator gets the types that the model declares. It may have
// a shape rule: the client that numbered a worker's stages may know it as a Python function.
Result<StageValues> run_custom_node(const Graph& graph, const Node& node, const StageValues& inputs,
                                    const Evaluate& evaluate, const StopCheck& stop_check);

}  // namespace cuelight
