#pragma once

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

namespace cuelight::cpu {

// As Cast does, vectorised for this machine, between two of float32, float64, int32, int64, uint8 and bool,
// or between float32 or int32 and int8, int16, uint16 or uint32, or from bool to int8. Null for any other
// pair.
ConvertRun common_cast(DType from, DType to);

// To float32, with the last bit set where bits are lost. Rounding that to 16 bits is like rounding only once.
void round_doubles_to_odd(const void* from, void* to, int64_t count);

}  // namespace cuelight::cpu
