#pragma once

#include "cuelight/runtime/compiler/signature.h"

namespace cuelight {

// "ids[1,32] mask[1,32]"
std::string gear_text(const Graph& graph, const Gear& gear);
std::string gears_text(const Graph& graph, std::span<const Gear> gears);

// The one with the most elements; empty for a plan that has none.
Gear largest_gear(const Plan& plan);

// None for a plan that has no gears. The error lists them. Inputs of state tensors do not count.
Result<std::optional<size_t>> pick_gear(const Plan& plan, const Feeds& feeds);

}  // namespace cuelight
