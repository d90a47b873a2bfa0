#pragma once

#include "cuelight/runtime/stages/body_types.h"
#include "cuelight/runtime/stages/stage_value.h"

namespace cuelight {

// Gives a body its inputs and returns its outputs. The first input of a body that repeats is left out: that
// is `iteration`.
using RunBody = std::function<Result<StageValues>(const Body& body, std::optional<int64_t> iteration,
                                                  StageValues inputs)>;

// What can be told without running it of the outputs of the node's one body, in its first iteration.
using InferBody = std::function<MaybeFacts()>;

// An If, Loop, Scan or SequenceMap, from its own inputs. An omitted one is nothing.
Result<StageValues> run_control_flow(const Node& node, StageValues inputs, const RunBody& run_body,
                                     const InferBody& infer_body, const GoOn& go_on);

}  // namespace cuelight
