#include "cuelight/runtime/tensor/cache_rows.h"

namespace cuelight {
namespace {

int64_t bytes_of_row(const Tensor& cache) {
  return cache.shape()[3] * static_cast<int64_t>(size_of(cache.dtype()));
}

}  // namespace

Tensor tensor_of_rows(Tensor block, std::vector<int64_t> filled, int64_t rows) {
  TensorType type = block.type();
  type.shape[2] = rows;
  const auto cache = std::make_shared<CacheRows>();
  cache->block = std::move(block);
  cache->filled = std::move(filled);
  return {std::move(type), cache.get(), cache, Tensor::Home::kCacheRows};
}

const CacheRows* cache_rows_of(const Tensor& tensor) {
  return tensor.home() == Tensor::Home::kCacheRows ? reinterpret_cast<const CacheRows*>(tensor.data())
                                                   : nullptr;
}

void copy_cache_rows(const Tensor& from, std::span<const int64_t> kept, Tensor& to) {
  const CacheRows* const rows = cache_rows_of(from);
  const Tensor& block = rows ? rows->block : from;
  const int64_t heads = to.shape()[1], row_bytes = bytes_of_row(to);
  for (int64_t head = 0; head < std::ssize(kept) * heads; ++head) {
    const int64_t wanted = kept[head / heads];
    const int64_t held = rows ? std::min(wanted, rows->filled[head / heads]) : wanted;
    std::byte* const rest = std::copy_n(block.data() + head * block.shape()[2] * row_bytes, held * row_bytes,
                                        to.mutable_data() + head * to.shape()[2] * row_bytes);
    std::fill_n(rest, (wanted - held) * row_bytes, std::byte{0});
  }
}

void clear_cache_rows(std::span<const int64_t> filled, Tensor& cache) {
  const int64_t heads = cache.shape()[1], rows = cache.shape()[2], row_bytes = bytes_of_row(cache);
  for (int64_t head = 0; head < std::ssize(filled) * heads; ++head) {
    const int64_t first = filled[head / heads];
    std::fill_n(cache.mutable_data() + (head * rows + first) * row_bytes, (rows - first) * row_bytes,
                std::byte{0});
  }
}

Result<Tensor> as_dense(const Tensor& tensor) {
  if (!cache_rows_of(tensor)) return tensor;
  CUELIGHT_ASSIGN(Tensor dense, Tensor::allocate(tensor.type()));
  copy_cache_rows(tensor, std::vector<int64_t>(tensor.shape()[0], tensor.shape()[2]), dense);
  return dense;
}

}  // namespace cuelight
