#pragma once

#include <optional>

#include "cuelight/devices/cpu/kernels/pooling/pooling.h"

// Maxima and means of float32 with vectors that run along a row of pixels, for channels too few to fill them.

namespace cuelight::cpu {

// Folds a window's rows first and its columns then. Empty where that would not pay.
std::optional<Kernel> separable_pool_kernel(const Binding& binding, const Window& window, Pool pool);
// For a window that is the whole image.
std::optional<Kernel> narrow_global_pool_kernel(const Binding& binding, int64_t pixels, Pool pool);

}  // namespace cuelight::cpu
