#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/common/window.h"

// Pools of int8 or uint8, over pixels of `channels` adjacent bytes.

namespace cuelight::cpu {

Kernel byte_max_pool_kernel(const Binding& binding, const Window& window, int64_t channels);
// With the inputs and attributes of com.microsoft.QLinearAveragePool.
Kernel quantized_mean_pool_kernel(const Binding& binding, const Window& window, int64_t channels);

}  // namespace cuelight::cpu
