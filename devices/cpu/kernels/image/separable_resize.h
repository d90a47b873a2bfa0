#pragma once

#include <optional>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/image/resize.h"

namespace cuelight::cpu {

// A Resize by whole rows. A row runs along the last axis that changes, and any axes after that are its
// pixels' channels. Empty for a crop in mode nearest, and where rows or their tables are too long for the
// scratch.
std::optional<Kernel> separable_resize_kernel(const Binding& binding, const ResizePlan& plan);

}  // namespace cuelight::cpu
