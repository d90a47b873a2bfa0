#pragma once

#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {

enum class VectorOperation : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPRelu,
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessOrEqual,
  kUnequal,
  // Of bools.
  kAnd,
  kOr,
  kXor
};

// A row vectorised for this machine, over two inputs that are each dense or one repeated element. There is
// one for float32's arithmetic, for bools, and for what the oldest instruction set does badly on other usual
// types; else null.
RowFunction vector_binary_row(VectorOperation operation, DType dtype);

// Likewise for Clip of any type of number: a dense input, and then its two bounds, which are no NaNs.
RowFunction vector_clip_row(DType dtype);

}  // namespace cuelight::cpu
