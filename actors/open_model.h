#pragma once

#include "cuelight/actors/cuelight.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

class Log;

// Widens the graph's 16-bit weights, and makes it the plan's. With `spill`, large weights that are not
// file-backed yet become so.
Result<Plan> ready_weights(Plan plan, Graph graph, bool spill, const Target& target, const Log& log);

// Applies the options, and readies the weights: the half of compiling that needs no shapes.
Result<Plan> prepare_plan(Plan plan, const ModelOptions& options, bool spill, const Target& target,
                          const Log& log);

// Reads an ONNX model or a plan, and prepares it. Errors name the file.
Result<Plan> open_model(const std::filesystem::path& path, const ModelOptions& options, bool spill,
                        const Target& target, const Log& log);

}  // namespace cuelight
