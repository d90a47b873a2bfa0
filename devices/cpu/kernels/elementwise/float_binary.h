#pragma once

#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {

enum class FloatArithmetic : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kPRelu };

// A vectorised row for this machine, over two float32 inputs that are each dense or one repeated element.
RowFunction float_arithmetic_row(FloatArithmetic operation);

}  // namespace cuelight::cpu
