#pragma once

#include <string_view>

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

namespace cuelight::cpu {

// Rounding, Sign, a trigonometric function or Tanh, on float32 or float64 and vectorised for this machine.
// Also Exp on float64. Null for any other. The results may not overlap the arguments.
ConvertRun elementary_function(std::string_view op, DType dtype);

}  // namespace cuelight::cpu
