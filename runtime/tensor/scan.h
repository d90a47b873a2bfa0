#pragma once

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Whether a host tensor holds a NaN or an infinity, or would once rounded to `own_type`.
bool has_non_finite(const Tensor& tensor, DType own_type);

// What that compares the bits of a float of 16 bits or more with, less its sign.
uint64_t least_non_finite_bits(DType stored, DType own_type);

}  // namespace cuelight
