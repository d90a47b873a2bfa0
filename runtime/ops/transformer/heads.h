#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// A tensor [batch, heads, length, size], or [batch, length, heads * size].
struct Heads {
  int64_t batch = 0, heads = 0, length = 0, size = 0;
  // In elements. All are 0 in an empty tensor, which has nothing to point at.
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, start = 0;

  int64_t offset(int64_t sample, int64_t head, int64_t row = 0) const {
    return start + sample * batch_stride + head * head_stride + row * row_stride;
  }
};

// The shape has four axes, or three of which the last is a multiple of `heads`.
Heads heads_in(const Shape& shape, int64_t heads);
// The same heads, of four axes, where each has room for so many rows.
inline Heads heads_in_cache(Heads cache, int64_t rows) {
  cache.head_stride = rows * cache.row_stride;
  cache.batch_stride = cache.heads * cache.head_stride;
  return cache;
}
// For an input, whose heads the attribute counts if it has three axes.
Result<Heads> heads_of(const NodeFacts& node, size_t input, std::string_view attribute);
// For `width` of the columns of a tensor with three axes, from `first` on.
Heads heads_in_columns(const Shape& shape, int64_t first, int64_t width, int64_t heads);
// Each head of keys serves the same number of heads of queries.
Status expect_groups(const Heads& queries, const Heads& keys, const Heads& values);

}  // namespace cuelight
