#pragma once

#include <cstdint>

#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

// The float32 matrix product C = epilogue(A B), where A is [rows, depth] and B is [depth, columns].

namespace cuelight::cpu {

// B is packed into panels of this many columns, for the instruction set in use.
int64_t panel_columns();
// One row of A takes next to no time beside fetching B, and memory gives most to several streams. So such a
// row reads this many panels at once.
constexpr int kPanelStreams = 4;
// Floats that a packed B takes.
int64_t packed_size(int64_t depth, int64_t columns);
// Reads B's element (k, n) from b[k * depth_stride + n * column_stride], times column_scale[n] if given.
// `packed` is aligned. The panel that starts at column n is at packed + packed_size(depth, n).
void pack_panels(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                 const float* column_scale, float* packed);

// On this thread. An element's bits depend only on its row of A and its column of B. The columns end
// where a panel or B does, and C overlaps nothing. With `resume`, C holds the plain sums over an earlier
// part of the depth, and the result has the bits that one call over all of it would give. It ends by
// prefetching `next`, or else what follows B.
void multiply(Rows<const float> a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
              int64_t columns, const Epilogue& epilogue, bool resume = false, const void* next = nullptr);

// A matrix whose element (r, k) is data[rows[r] + columns[k]], such as the windows of a convolution.
struct IndexedMatrix {
  const float* data = nullptr;
  const int64_t* rows = nullptr;
  const int64_t* columns = nullptr;

  IndexedMatrix from(int64_t row, int64_t column) const { return {data, rows + row, columns + column}; }
};

// With the bits that the same elements give as plain rows.
void multiply_indexed(IndexedMatrix a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                      int64_t columns, const Epilogue& epilogue);

// Where it can, multiply_pairs() is multiply() with both operands in bfloat16. B is packed as if each two
// neighbours along the depth were one float. It rounds A into `spare`, whose rows have whole cache lines.
bool can_multiply_pairs();
void multiply_pairs(Rows<const float> a, const float* packed, Rows<float> c, int64_t rows, int64_t depth,
                    int64_t columns, const Epilogue& epilogue, Rows<float> spare);

// How one product is cut into slices: blocks of C, each a whole number of panels wide.
struct Blocking {
  struct Block {
    int64_t row, rows, column, columns;
  };

  int64_t rows, columns;
  int64_t block_rows, block_columns;  // At most: the blocks are made as even as they can be.

  int64_t count() const;
  Block block(int64_t index) const;
};
// A step with several `products` of this size needs fewer blocks of each.
Blocking block_product(int64_t rows, int64_t depth, int64_t columns, int64_t products = 1);
// For a B that each block must first widen, so that blocks should be tall.
Blocking block_widened_product(int64_t rows, int64_t depth, int64_t columns);
// How many products or blocks of this size it takes to be worth a slice.
int64_t products_per_slice(int64_t rows, int64_t depth, int64_t columns);

}  // namespace cuelight::cpu
