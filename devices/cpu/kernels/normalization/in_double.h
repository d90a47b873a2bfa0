#pragma once

#include "cuelight/devices/cpu/kernel.h"

// For the types that the fast kernels of these operators do not take.

namespace cuelight::cpu {

// Along the middle of three axes.
Kernel softmax_in_double(const Binding& binding, const Shape& shape, bool logarithm);
// Also for RMSNormalization.
Kernel layer_norm_in_double(const Binding& binding, LayerNormForm form);

}  // namespace cuelight::cpu
