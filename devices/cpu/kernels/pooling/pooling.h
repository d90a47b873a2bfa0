#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/common/window.h"

namespace cuelight::cpu {

enum class Pool : uint8_t { kMax, kMean, kMeanWithPadding, kNorm };

// For what the vectorised kernels do not take: other types than float32, norms, and the Indices output.
Kernel generic_pool_kernel(const Binding& binding, const Window& window, Pool pool);

}  // namespace cuelight::cpu
