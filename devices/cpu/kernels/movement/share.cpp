#include <cstring>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

// Copies between a whole tensor and this shard's share of it. The run itself deals with the other shards.

namespace cuelight::cpu {
namespace {

Kernel copy_own_share(const DividedRows& divided, bool to_whole) {
  const int64_t width = divided.width_of(divided.shard), start = divided.bounds[divided.shard];
  const int64_t row_bytes = divided.row_bytes();
  return over_range(
      divided.rows * width, kBytesPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
        for_each_row_part(begin, end, width, [&](int64_t row, int64_t first, int64_t stop) {
          const int64_t in_whole = row * row_bytes + start + first, in_share = row * width + first;
          std::memcpy(slice.out<std::byte>(0) + (to_whole ? in_whole : in_share),
                      slice.in<std::byte>(0) + (to_whole ? in_share : in_whole), stop - first);
        });
      });
}

}  // namespace

void add_share_kernels(Kernels& kernels) {
  kernels[SendForm::kName] = [](const Binding&) -> Result<Kernel> { return Kernel{.slices = 0}; };
  kernels[ReceiveForm::kName] = [](const Binding& binding) -> Result<Kernel> {
    return copy_own_share(binding.form<ReceiveForm>().exchange.divided, true);
  };
  kernels[ShareForm::kName] = [](const Binding& binding) -> Result<Kernel> {
    return copy_own_share(binding.form<ShareForm>().divided, false);
  };
}

}  // namespace cuelight::cpu
