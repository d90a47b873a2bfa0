#pragma once

#include <cstddef>
#include <cstdint>

namespace cuelight::cpu {

// A matrix of elements that are `width` bytes each, to be copied so that (row, column) moves from
// column * from_stride + row * width to row * to_stride + column * width. Strides are in bytes.
struct TransposeTile {
  const std::byte* from;
  std::byte* to;
  int64_t from_stride, to_stride;
  int64_t rows, columns;
  int64_t width;
};

// Fastest for a tile that fits the first-level cache.
void transpose_tile(const TransposeTile& tile);

}  // namespace cuelight::cpu
