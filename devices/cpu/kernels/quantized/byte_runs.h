#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/runtime/tensor/dtype.h"

// Vectorised work on runs of the integers that take one byte in memory. All instruction sets give the same
// bits, unless a function says otherwise.

namespace cuelight::cpu {

// The values of an integer type of at most 32 bits.
struct IntegerRange {
  int32_t low = 0, high = 0;

  // A byte, xor this and less this, is the value that it stands for.
  int32_t sign_bit() const { return low < 0 ? 0x80 : 0; }
  int32_t value_of(uint8_t byte) const { return (byte ^ sign_bit()) - sign_bit(); }
  // The byte for a whole number. NaN gives 0.
  uint8_t saturate(float whole) const {
    if (std::isnan(whole)) return 0;
    return static_cast<uint8_t>(
        static_cast<int32_t>(std::clamp(whole, static_cast<float>(low), static_cast<float>(high))));
  }
};

inline IntegerRange range_of(DType dtype) {
  using enum DType;
  const int64_t count = int64_t{1} << bits_of(dtype);
  const bool is_unsigned = dtype == kUint2 || dtype == kUint4 || dtype == kUint8 || dtype == kUint16;
  const int64_t low = is_unsigned ? 0 : -count / 2;
  return {static_cast<int32_t>(low), static_cast<int32_t>(low + count - 1)};
}

// The scales and zero points of a run.
struct RunScales {
  const float* scales;
  const uint8_t* zeros;  // Null stands for zeros.
  bool each;             // Whether each element has its own, or all share the first.
  IntegerRange range;
};

// Ties go to even, the result saturates, and NaN gives the zero point.
void quantize_bytes(const float* from, const RunScales& by, int64_t count, uint8_t* to);
void dequantize_bytes(const uint8_t* from, const RunScales& by, int64_t count, float* to);

// An integer stands for (it - zero) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero = 0;
};

struct QuantizedRun {
  const uint8_t* bytes;
  bool repeats;  // Whether its first byte stands for all.
  Quantization by;
};

// All three runs have the one `range`. A sum takes fused multiply-adds, on instruction sets that have them.
void add_quantized(const QuantizedRun& a, const QuantizedRun& b, Quantization by, IntegerRange range,
                   int64_t count, uint8_t* to);
void multiply_quantized(const QuantizedRun& a, const QuantizedRun& b, Quantization by, IntegerRange range,
                        int64_t count, uint8_t* to);

// Writes each value plus the range's sign_bit(), so that none is negative.
void copy_as_unsigned(Rows<const uint8_t> from, IntegerRange range, int64_t rows, int64_t length,
                      Rows<uint8_t> to);
// It wraps around.
uint32_t sum_bytes(const uint8_t* bytes, int64_t count);
// to[n] = table[from[n]], where the table has 256 bytes.
void look_up_bytes(const uint8_t* from, const uint8_t* table, int64_t count, uint8_t* to);

// The least and the greatest of 0 and the values. Both are NaN if a value is.
struct Extremes {
  float least = 0, greatest = 0;
};
// Spreads those over uint8, as DynamicQuantizeLinear does. It has stop points.
Quantization dynamic_quantization(const float* values, int64_t count);

}  // namespace cuelight::cpu
