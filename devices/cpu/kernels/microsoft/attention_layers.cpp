#include <limits>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/microsoft/cache_chunks.h"
#include "cuelight/devices/cpu/kernels/microsoft/key_value_cache.h"
#include "cuelight/devices/cpu/kernels/microsoft/sparse_attention.h"
#include "cuelight/runtime/ops/microsoft/key_mask.h"

namespace cuelight::cpu {
namespace {

Result<Kernel> make_key_mask(const Binding& binding) {
  CUELIGHT_ASSIGN(const KeyMask mask, key_mask_of(binding));
  const int64_t rank = binding.input(0).rank();
  const bool has_starts = rank == 1 && binding.input(0).size() == 2 * mask.batch;
  const int64_t rows = binding.output(0).shape[2];
  const auto body = [=](const Slice& slice, int64_t row) {
    const int64_t sample = row / rows, query = row % rows;
    const int32_t* given = slice.in<int32_t>(0);
    float* const y = slice.out<float>(0) + row * mask.keys;
    if (rank == 1) {
      const int64_t first = has_starts ? given[mask.batch + sample] : 0, end = given[sample];
      for_each_index(mask.keys, [=](int64_t key) { y[key] = key >= first && key < end ? 0 : mask.filter; });
    } else {
      const int32_t* open = given + (rank == 3 ? row : sample) * mask.keys;
      for_each_index(mask.keys, [=](int64_t key) { y[key] = open[key] > 0 ? 0 : mask.filter; });
    }
    if (mask.earlier && query + 1 < rows) {
      std::fill(y + std::min(*mask.earlier + query + 1, mask.keys), y + mask.keys,
                std::numeric_limits<float>::lowest());
    }
  };
  return over_indices(mask.batch * rows, kElementsPerSlice / mask.keys, body);
}

}  // namespace

void add_attention_layers_kernels(Kernels& kernels) {
  kernels[KeyMask::kName] = make_key_mask;
  add_cache_chunks_kernels(kernels);
  add_key_value_cache_kernels(kernels);
  add_sparse_attention_kernels(kernels);
}

}  // namespace cuelight::cpu
