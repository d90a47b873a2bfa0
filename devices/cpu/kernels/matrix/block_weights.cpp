#include "cuelight/devices/cpu/kernels/matrix/block_weights.h"

#include <algorithm>
#include <bit>

#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight::cpu {
namespace {

// bitsandbytes' two sets of levels: floats of 4 bits over the largest of them, and quantiles of the normal
// distribution.
constexpr std::array<float, 16> kFp4Levels{0.F,  1.F / 192,  2.F / 3,  1.F,  1.F / 3,  .5F,  1.F / 6,  .25F,
                                           -0.F, -1.F / 192, -2.F / 3, -1.F, -1.F / 3, -.5F, -1.F / 6, -.25F};
constexpr std::array<float, 16> kNf4Levels{
    -1.F,      -.6961928F, -.52507305F, -.3949175F, -.28444138F, -.18477343F, -.091050036F, 0.F,
    .0795803F, .1609302F,  .2461123F,   .33791524F, .44070983F,  .562617F,    .72295684F,   1.F};

// In the order of BlockEncoding.
constexpr std::array<WeightFormat, 5> kWeightFormats{{
    {.name = "uint2", .bits = 2, .default_zero = 2, .least_int8_block = 32, .most_int8_block = 128},
    {.name = "uint4", .bits = 4, .default_zero = 8, .least_int8_block = 16, .most_int8_block = 256},
    {.name = "uint8", .bits = 8, .default_zero = 128, .least_int8_block = 16, .most_int8_block = 256},
    {.name = "fp4", .bits = 4, .levels = &kFp4Levels, .is_high_first = true},
    {.name = "nf4", .bits = 4, .levels = &kNf4Levels, .is_high_first = true},
}};

constexpr std::array<WeightFormat, 2> kHalfFormats{{
    {.name = "bfloat16", .bits = 16, .exponent_bits = 8},
    {.name = "float16", .bits = 16, .exponent_bits = 5},
}};

// The depth of a panel that is widened at once.
constexpr int64_t kPlainBlockDepth = 256;

int64_t blocks_before(const BlockWeights& weights, int64_t codes) {
  return codes >> std::countr_zero(static_cast<uint64_t>(weights.block));
}

int64_t block_holding(const BlockWeights& weights, int64_t column, int64_t k) {
  if (weights.column_blocks > 0) return column * weights.column_blocks + blocks_before(weights, k);
  const int64_t start = column * weights.stride;
  return weights.groups ? blocks_before(weights, start) + weights.groups[k]
                        : blocks_before(weights, start + k);
}

// The weights [begin, end) of a column.
void widen_weight_run(const BlockWeights& weights, int64_t column, int64_t begin, int64_t end, float* to) {
  const auto* levels = weights.format->levels;
  const int64_t start = column * weights.stride;
  const int64_t phase = weights.column_blocks > 0 ? 0 : start;
  for (int64_t k = begin; k < end;) {
    const float scale = weights.scale(column, k);
    const float zero = weights.zero(column, k);
    const int64_t last = weights.groups ? k : ((phase + k) | (weights.block - 1)) - phase;
    for (const int64_t stop = std::min(last + 1, end); k < stop; ++k) {
      const uint32_t code = weights.code_in(weights.codes, start + k);
      *to++ = ((levels ? (*levels)[code] : static_cast<float>(code)) - zero) * scale;
    }
  }
}

}  // namespace

std::span<const WeightFormat> half_formats() { return kHalfFormats; }

const WeightFormat& weight_format(BlockEncoding encoding) {
  return kWeightFormats[static_cast<size_t>(encoding)];
}

float BlockWeights::scale(int64_t column, int64_t k) const { return scales[block_holding(*this, column, k)]; }

float BlockWeights::zero(int64_t column, int64_t k) const {
  if (zero_points == ZeroPoints::kDefault) return format->default_zero;
  if (zero_points == ZeroPoints::kFloat)
    return reinterpret_cast<const float*>(zeros)[block_holding(*this, column, k)];
  const auto* packed = reinterpret_cast<const uint8_t*>(zeros);
  if (packs_zeros_across) return static_cast<float>(code_in(packed, block_holding(*this, column, k)));
  // Each column's start with a byte of their own.
  const int64_t bytes = ceil_div(ceil_div(stride, block) * format->bits, 8);
  return static_cast<float>(code_in(packed + column * bytes, block_holding(*this, 0, k)));
}

int64_t plain_block_floats() { return 2 * packed_size(kPlainBlockDepth, panel_columns()); }

void multiply_plain_blocks(Rows<const float> a, const BlockWeights& weights, bool is_transposed,
                           int64_t column, Rows<float> c, ProductSizes sizes, const Epilogue& epilogue,
                           float* scratch) {
  const int64_t panel = panel_columns();
  float* const widened = scratch + packed_size(kPlainBlockDepth, panel);
  for (int64_t k = 0; k == 0 || k < sizes.depth; k += kPlainBlockDepth) {
    const int64_t depth = std::min(kPlainBlockDepth, sizes.depth - k);
    for (int64_t done = 0; done < sizes.columns; done += panel) {
      const int64_t columns = std::min(panel, sizes.columns - done);
      const int64_t first = column + done;
      if (is_transposed) {
        for (int64_t n = 0; n < columns; ++n)
          widen_weight_run(weights, first + n, k, k + depth, widened + n * depth);
        pack_panels(widened, 1, depth, depth, columns, nullptr, scratch);
      } else {
        for (int64_t row = 0; row < depth; ++row)
          widen_weight_run(weights, k + row, first, first + columns, widened + row * columns);
        pack_panels(widened, columns, 1, depth, columns, nullptr, scratch);
      }
      stop_point(depth * columns);
      multiply(a.from(0, k), scratch, c.from(0, done), sizes.rows, depth, columns,
               k + depth == sizes.depth ? epilogue.from(0, done) : Epilogue{}, k > 0);
    }
  }
}

}  // namespace cuelight::cpu
