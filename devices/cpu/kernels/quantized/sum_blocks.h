#pragma once

#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"

// Finishes the sums of an integer product, while they are in the cache.

namespace cuelight::cpu {

// Element (r, n) stands for sums(r, n) + bias[n] - row_sums[r] * zeros[n], which wraps around.
struct SumBlock {
  Rows<const int32_t> sums;
  int64_t rows = 0, columns = 0;
  const int32_t* bias = nullptr;   // Null stands for zeros,
  const int32_t* zeros = nullptr;  // as here. Then `row_sums` is not read.
  const uint32_t* row_sums = nullptr;
  const float* addends = nullptr;  // For requantize_sums(), to add to each column once it is scaled.

  // For the sums of so many rows, which are those of `count` columns from `first` on.
  SumBlock of_pass(int64_t pass_rows, int64_t first, int64_t count) const {
    const auto from_first = [&](auto* terms) { return terms ? terms + first : terms; };
    return {sums, pass_rows, count, from_first(bias), from_first(zeros), row_sums, from_first(addends)};
  }
};

void write_sums(const SumBlock& block, Rows<int32_t> to);
// Each element as a float, times its column's factor.
void scale_sums(const SumBlock& block, const float* factors, Rows<float> to);
// Rounds those as quantize_bytes does its quotients.
void requantize_sums(const SumBlock& block, const float* factors, int32_t zero, IntegerRange range,
                     Rows<uint8_t> to);

}  // namespace cuelight::cpu
