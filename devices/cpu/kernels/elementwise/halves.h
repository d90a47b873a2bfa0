#pragma once

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

namespace cuelight::cpu {

// From float32 to float16 or bfloat16, rounding to nearest even, or back. Null for any other two types.
ConvertRun half_converter(DType from, DType to);

}  // namespace cuelight::cpu
