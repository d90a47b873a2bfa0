#pragma once

#include <atomic>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// A cache of keys or values, [batch, heads, rows, size], that has room to grow. A run that adds rows leaves
// the filled ones alone, so it makes a longer cache in the same block while this one keeps its value.
struct CacheRows {
  Tensor block;                 // [batch, heads, capacity, size]
  std::vector<int64_t> filled;  // For each sample. Its later rows count as zeros, and are never read.
  // Whether a longer cache has the rest of the block. Any other must then copy.
  mutable std::atomic<bool> is_extended = false;
};

// Its home is Tensor::Home::kCacheRows.
Tensor tensor_of_rows(Tensor block, std::vector<int64_t> filled, int64_t rows);
// Null for any other tensor.
const CacheRows* cache_rows_of(const Tensor& tensor);

// Copies the first kept[sample] rows of each head. `from` may be of either kind, and `to` is dense.
void copy_cache_rows(const Tensor& from, std::span<const int64_t> kept, Tensor& to);
// Zeroes the rows after those.
void clear_cache_rows(std::span<const int64_t> filled, Tensor& cache);
// The same tensor, or a dense copy of CacheRows.
Result<Tensor> as_dense(const Tensor& tensor);

}  // namespace cuelight
