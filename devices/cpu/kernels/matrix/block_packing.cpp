#include <numeric>

#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"
#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kLeastPackedBlock = 16;
// Larger blocks are cut, so that a short last one needs little padding.
constexpr int64_t kMostPackedBlock = 256;

// For each byte of a file, where its codes go if it is the first of a word.
std::array<uint32_t, 256> spread_code_bytes(const BlockWeights& weights) {
  const int bits = weights.format->bits;
  std::array<uint32_t, 256> spread{};
  for (size_t value = 0; value < spread.size(); ++value) {
    const auto byte = static_cast<uint8_t>(value);
    for (int index = 0; index < 8 / bits; ++index)
      spread[value] |= weights.code_in(&byte, index) << code_shift(bits, index);
  }
  return spread;
}

}  // namespace

int64_t BlockPanels::bytes() const { return ceil_div(columns, panel_columns()) * panel_bytes; }

std::optional<BlockPanels> block_panels(const BlockWeights& weights, const WeightFormat* scale_format) {
  const int64_t block = std::gcd(std::min(weights.block, kMostPackedBlock), weights.stride);
  if (block < kLeastPackedBlock) return std::nullopt;
  BlockPanels panels{weights.format, weights.depth,       weights.columns,
                     block,          weights.zero_points, scale_format};
  const int64_t row_bytes = packed_size(1, panel_columns()) * int64_t{sizeof(float)};
  const int64_t vector_bytes = packed_size(1, 1) * int64_t{sizeof(float)};
  panels.zeros_offset = scale_format ? round_up(row_bytes / 2, sizeof(float)) : row_bytes;
  // Packed zero points take a byte each, which for a panel is less than a vector.
  panels.codes_offset = panels.zeros_offset + (weights.zero_points == ZeroPoints::kFloat    ? row_bytes
                                               : weights.zero_points == ZeroPoints::kPacked ? vector_bytes
                                                                                            : 0);
  panels.block_bytes = panels.codes_offset + block * weights.format->bits / 32 * row_bytes;
  panels.panel_bytes = ceil_div(weights.depth, block) * panels.block_bytes;
  return panels;
}

BlockPanels half_panels(const WeightFormat& format, int64_t depth, int64_t columns) {
  const int64_t row_bytes = panel_columns() * format.bits / 8;
  return {.format = &format,
          .depth = depth,
          .columns = columns,
          .block = 1,
          .block_bytes = row_bytes,
          .panel_bytes = depth * row_bytes};
}

void pack_blocks(const BlockWeights& weights, const BlockPanels& panels, std::byte* packed) {
  const int bits = weights.format->bits;
  const int64_t panel = panel_columns();
  const std::array<uint32_t, 256> spread = spread_code_bytes(weights);
  std::array<int, 4> shifts{};
  for (int byte = 0; byte < 4; ++byte) shifts[byte] = code_shift(bits, byte * 8 / bits);

  for (int64_t column = 0; column < weights.columns; ++column) {
    const int64_t own = column % panel;
    std::byte* block = packed + column / panel * panels.panel_bytes;
    const uint8_t* from = weights.codes + column * weights.stride * bits / 8;
    for (int64_t k = 0; k < weights.depth; k += panels.block, block += panels.block_bytes) {
      if (panels.scale_format) {
        reinterpret_cast<uint16_t*>(block)[own] = narrowed(*panels.scale_format, weights.scale(column, k));
      } else {
        reinterpret_cast<float*>(block)[own] = weights.scale(column, k);
      }
      std::byte* const zeros = block + panels.zeros_offset;
      if (panels.zero_points == ZeroPoints::kFloat)
        reinterpret_cast<float*>(zeros)[own] = weights.zero(column, k);
      if (panels.zero_points == ZeroPoints::kPacked)
        zeros[own] = static_cast<std::byte>(static_cast<uint8_t>(weights.zero(column, k)));
      auto* const words = reinterpret_cast<uint32_t*>(block + panels.codes_offset) + own;
      for (int64_t row = 0; row < panels.block * bits / 32; ++row, from += 4) {
        uint32_t word = 0;
        for (int byte = 0; byte < 4; ++byte) word |= spread[from[byte]] << shifts[byte];
        words[row * panel] = word;
      }
    }
    stop_point(weights.depth);
  }
}

}  // namespace cuelight::cpu
