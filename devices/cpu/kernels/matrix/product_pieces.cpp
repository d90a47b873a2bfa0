#include "cuelight/devices/cpu/kernels/matrix/product_pieces.h"

#include <algorithm>

#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"

namespace cuelight::cpu {
namespace {

// An operand that has to be rearranged during a run goes through scratch in pieces that fit L2 together.
constexpr int64_t kPieceRows = 96;
constexpr int64_t kPieceDepth = 256;
constexpr int64_t kPiecePanels = 4;

int64_t b_piece_floats() { return packed_size(kPieceDepth, kPiecePanels * panel_columns()); }

// Like contiguous_rows(), but with vectors for a transposed matrix.
Rows<const float> rows_of(Strided<const float> a, int64_t rows, int64_t depth, float* staging) {
  if (a.column_stride == 1 || a.row_stride != 1) return contiguous_rows(a, rows, depth, staging);
  constexpr int64_t kWidth = sizeof(float);
  constexpr int64_t kTileDepth = 32;  // Each is a stream of reads.
  for (int64_t k = 0; k < depth; k += kTileDepth) {
    transpose_tile({reinterpret_cast<const std::byte*>(&a.at(0, k)),
                    reinterpret_cast<std::byte*>(staging + k), a.column_stride * kWidth, depth * kWidth, rows,
                    std::min(kTileDepth, depth - k), kWidth});
  }
  return {staging, depth};
}

}  // namespace

int64_t piece_floats(int64_t a_column_stride) {
  return b_piece_floats() + (a_column_stride == 1 ? 0 : kPieceRows * kPieceDepth);
}

void multiply_in_pieces(Strided<const float> a, Strided<const float> b, Rows<float> c, ProductSizes sizes,
                        const Epilogue& epilogue, float* scratch, bool resume) {
  const int64_t piece_columns = kPiecePanels * panel_columns();
  float* const staging = scratch + b_piece_floats();
  for (int64_t k = 0; k == 0 || k < sizes.depth; k += kPieceDepth) {
    const int64_t depth = std::min(kPieceDepth, sizes.depth - k);
    for (int64_t column = 0; column < sizes.columns; column += piece_columns) {
      const int64_t columns = std::min(piece_columns, sizes.columns - column);
      pack_panels(b.from(k, column).data, b.row_stride, b.column_stride, depth, columns, nullptr, scratch);
      for (int64_t row = 0; row < sizes.rows; row += kPieceRows) {
        const int64_t rows = std::min(kPieceRows, sizes.rows - row);
        multiply(rows_of(a.from(row, k), rows, depth, staging), scratch, c.from(row, column), rows, depth,
                 columns, k + depth == sizes.depth ? epilogue.from(row, column) : Epilogue{},
                 resume || k > 0);
      }
    }
  }
}

}  // namespace cuelight::cpu
