#pragma once

#include <span>

#include "cuelight/runtime/tensor/dtype.h"

// The floats of 8 and 4 bits. Each element is a byte; a 4-bit one is in its low half.

namespace cuelight {

inline bool is_narrow_float(DType dtype) { return is_floating(dtype) && bits_of(dtype) <= 8; }

// The value of each byte. float32 holds them all exactly.
std::span<const float, 256> narrow_float_values(DType dtype);
inline float from_narrow_float(DType dtype, uint8_t bits) { return narrow_float_values(dtype)[bits]; }

// Cast's attributes `saturate` and `round_mode`.
struct NarrowRounding {
  enum class Mode : uint8_t { kUp, kDown, kNearest };

  // What is out of range gives the nearest end of the range, rather than NaN or infinity. float4e2m1 has
  // neither, and so always saturates.
  bool saturates = true;
  // For float8e8m0, where kNearest takes ties up. The other types round to nearest even.
  Mode mode = Mode::kUp;
};

// A NaN becomes a zero in float4e2m1. Zero and negative numbers are below the range of float8e8m0.
uint8_t to_narrow_float(DType dtype, double value, NarrowRounding rounding = {});
void to_narrow_floats(DType dtype, std::span<const double> values, NarrowRounding rounding, uint8_t* to);

}  // namespace cuelight
