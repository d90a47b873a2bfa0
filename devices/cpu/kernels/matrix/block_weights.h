#pragma once

#include <array>

#include "cuelight/devices/cpu/kernels/matrix/product_pieces.h"
#include "cuelight/runtime/ops/microsoft/block_quantized.h"
#include "cuelight/runtime/tensor/float_bits.h"

// Weights that are quantised in blocks, as files hold them. A weight is (level(code) - zero) * scale, in
// float32, where the zero point and the scale are those of its block.

namespace cuelight::cpu {

struct WeightFormat {
  std::string_view name;
  int bits = 0;
  const std::array<float, 16>* levels = nullptr;  // Without them, a code stands for its own number.
  bool is_high_first = false;                     // Where a byte has the first of its codes.
  float default_zero = 0;
  // The sizes of block at which A is rounded to int8 where the node allows it: those at which ONNX Runtime
  // does, so that the answers agree.
  int64_t least_int8_block = 0, most_int8_block = 0;
  int exponent_bits = 0;  // If it has any, a code is a float, with no scale or zero point.
};
const WeightFormat& weight_format(BlockEncoding encoding);
std::span<const WeightFormat> half_formats();
// To one of those.
inline uint16_t narrowed(const WeightFormat& format, float weight) {
  return format.exponent_bits == 8 ? round_to_16_bits<7>(weight) : round_to_16_bits<10>(weight);
}

enum class ZeroPoints : uint8_t { kDefault, kPacked, kFloat };

// [columns, depth] of them.
struct BlockWeights {
  const WeightFormat* format = nullptr;
  int64_t depth = 0, columns = 0, block = 0;
  int64_t stride = 0;  // Between columns, in codes.
  ZeroPoints zero_points = ZeroPoints::kDefault;
  // If positive, each column has so many blocks of its own, though its codes are not padded to whole ones.
  int64_t column_blocks = 0;
  bool packs_zeros_across = false;  // Columns share bytes of zero points.

  const uint8_t* codes = nullptr;
  const float* scales = nullptr;
  const std::byte* zeros = nullptr;
  const int32_t* groups = nullptr;  // For each place in the depth, its block. Without them, blocks are runs.

  // Of the codes that start at `bytes`.
  uint32_t code_in(const uint8_t* bytes, int64_t index) const {
    const int64_t bit = index * format->bits;
    const int64_t shift = format->is_high_first ? 8 - format->bits - (bit & 7) : bit & 7;
    return bytes[bit >> 3] >> shift & ((1U << format->bits) - 1);
  }
  // Of the block that holds the weight at `k` in a column.
  float scale(int64_t column, int64_t k) const;
  float zero(int64_t column, int64_t k) const;
};

// For weights that cannot be packed: the floats of scratch, and C = epilogue(A B) for B's columns from
// `column` on. B is the transpose of the weights if `is_transposed`, and otherwise the weights themselves.
int64_t plain_block_floats();
void multiply_plain_blocks(Rows<const float> a, const BlockWeights& weights, bool is_transposed,
                           int64_t column, Rows<float> c, ProductSizes sizes, const Epilogue& epilogue,
                           float* scratch);

}  // namespace cuelight::cpu
