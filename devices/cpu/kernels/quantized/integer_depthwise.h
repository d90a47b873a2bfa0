#pragma once

#include "cuelight/devices/cpu/kernels/quantized/integer_product.h"
#include "cuelight/runtime/ops/common/window.h"

namespace cuelight::cpu {

// A convolution of bytes in which each filter reads one channel. `product` has a column for each.
Result<Kernel> integer_depthwise_kernel(const Binding& binding, const IntegerProduct& product,
                                        const Window& window);

}  // namespace cuelight::cpu
