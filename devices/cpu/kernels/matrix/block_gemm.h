#pragma once

#include <optional>

#include "cuelight/devices/cpu/kernels/matrix/block_weights.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

// The product C = epilogue(A B), where A is float32 and B is packed from weights that are quantised in
// blocks. B stays quantised. An element's bits depend only on its row of A and its column of B.

namespace cuelight::cpu {

// B is packed into whole panels of panel_columns(). A panel holds one block of the depth after another: the
// columns' scales, their zero points if they have any, and then rows of 32-bit words, one for each column.
struct BlockPanels {
  const WeightFormat* format = nullptr;
  int64_t depth = 0, columns = 0, block = 0;
  ZeroPoints zero_points = ZeroPoints::kDefault;
  const WeightFormat* scale_format = nullptr;  // Null for float32.
  // In bytes.
  int64_t zeros_offset = 0, codes_offset = 0, block_bytes = 0, panel_bytes = 0;

  int64_t bytes() const;
};

// Where a word has each of its codes. One shift and mask give four neighbours, a byte each.
constexpr int code_shift(int bits, int index) { return index % 4 * 8 + index / 4 * bits; }

// Empty for weights whose blocks cannot be cut so that all columns have them in the same places.
std::optional<BlockPanels> block_panels(const BlockWeights& weights, const WeightFormat* scale_format);
// For a format of floats. A panel is then only their rows, with an element for each of its columns.
BlockPanels half_panels(const WeightFormat& format, int64_t depth, int64_t columns);
// `packed` is aligned, and holds zeros.
void pack_blocks(const BlockWeights& weights, const BlockPanels& panels, std::byte* packed);

// One way to multiply by packed blocks.
struct BlockMultiplier {
  Blocking blocking;
  size_t scratch_bytes = 0;
  // On this thread, for one block of C. `a`, `c` and `epilogue` are those of the whole product.
  void (*multiply)(Rows<const float> a, const BlockPanels& panels, const std::byte* packed, Rows<float> c,
                   const Blocking::Block& block, const Epilogue& epilogue, std::byte* scratch) = nullptr;
};

// It has the bits of multiply() in gemm.h on the widened weights.
BlockMultiplier float_block_multiplier(const BlockPanels& panels, int64_t rows);
// It rounds each block of a row of A to int8, with the largest magnitude at 127. A block that is not finite
// makes its row NaN. For formats without levels, and zero points that are not floats.
BlockMultiplier int8_block_multiplier(const BlockPanels& panels, int64_t rows);

}  // namespace cuelight::cpu
