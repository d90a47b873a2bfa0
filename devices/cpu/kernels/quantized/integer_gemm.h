#pragma once

#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"
#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"

// The integer matrix product C = A B, where A is [rows, depth] of unsigned bytes less a zero point,
// and B is [depth, columns] of bytes. Nothing saturates, and sums wrap around at 32 bits.

namespace cuelight::cpu {

// B is packed into whole panels of this many columns, for the instruction set in use.
int64_t integer_panel_columns();
// The depth is taken four at a time.
constexpr int64_t depth_in_quads(int64_t depth) { return (depth + 3) / 4 * 4; }
// The panel that starts at column n is at packed_integer_bytes(depth, n).
int64_t packed_integer_bytes(int64_t depth, int64_t columns);
// What packing takes off each value, so that it fits an int8.
inline int32_t packing_shift(IntegerRange range) { return range.low + 128; }
// The depth is `taps` runs of `channels` rows of `b`. Row c of run t is the row c * taps + t, as in a
// convolution's weights.
void pack_integers(Strided<const uint8_t> b, IntegerRange range, int64_t taps, int64_t channels,
                   int64_t columns, int8_t* packed);

// On this thread. Reads depth_in_quads() of each row of A, and may write whole panels of C.
void multiply_integers(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed, Rows<int32_t> c,
                       int64_t rows, int64_t depth, int64_t columns);

// As requantize_sums() does it, for sums that need only a bias. `bias` and `addends` may be null.
struct Requantizing {
  const int32_t* bias;
  const float *factors, *addends;
  int32_t zero;
  IntegerRange range;
  Rows<uint8_t> y;
};
// Where there are dot products, multiplies by B's whole panels and requantises in registers, which overlaps
// with the next tile's products. Returns the columns that it has done.
int64_t multiply_and_requantize(Rows<const uint8_t> a, int32_t a_zero, const int8_t* packed,
                                const Requantizing& output, int64_t rows, int64_t depth, int64_t columns);

}  // namespace cuelight::cpu
