#pragma once

#include "cuelight/runtime/compiler/signature.h"

namespace cuelight {

// None for a plan that has no gears. The error lists them. Inputs of state tensors do not count.
Result<std::optional<size_t>> pick_gear(const Plan& plan, const Feeds& feeds);

}  // namespace cuelight
