#pragma once

#include "cuelight/actors/cuelight.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/custom/registry.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

class Log;

// Widens the graph's 16-bit weights, and makes it the plan's. With `spill`, large weights that are not
// file-backed yet become so, but for those that are `borrowed`.
Result<Plan> ready_weights(Plan plan, Graph graph, bool spill, const Target& target, const Log& log,
                           const WeightFilter& borrowed = {});

// Applies the options, and readies the weights: the half of compiling that needs no shapes.
Result<Plan> prepare_plan(Plan plan, const ModelOptions& options, bool spill, const Target& target,
                          const Log& log);

// How long the plan that is opened lasts, and so what of the caller's memory it may point into.
enum class PlanLifetime : uint8_t {
  kForTheCall,   // The model's bytes and its external data.
  kUntilUnload,  // The external data.
  kForLinks,     // Nothing: a link may hold a weight after the unload.
};

// Reads an ONNX model or a plan, and prepares it. Errors name the file.
Result<Plan> open_model(const ModelSource& source, const ModelOptions& options, PlanLifetime lifetime,
                        const OperatorRegistry& custom, const Target& target, const Log& log);

}  // namespace cuelight
