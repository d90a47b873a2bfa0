#pragma once

#include <filesystem>

#include "cuelight/actors/info.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Without the device, and with no outputs for its gears.
ModelInfo info_of(const Plan& plan, const std::filesystem::path& path);

// For each gear the types of all the graph's outputs, or none if they are not known. With `are_all`, no run
// gives others.
void add_gear_outputs(ModelInfo& info, const Plan& plan, std::span<const std::vector<TensorType>> outputs,
                      bool are_all);

}  // namespace cuelight
