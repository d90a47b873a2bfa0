#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/loading/load_deadline.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// The parts that the runtime's workers would get now, with their sizes for these inputs.
Result<std::vector<PartInfo>> preview_parts(Runtime::State& runtime, const Plan& plan,
                                            std::span<const NamedTensor> inputs, const ModelOptions& options,
                                            const LoadDeadline& deadline);

}  // namespace cuelight
