#include <cstring>
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// Each slice reads all the indices, and keeps those of its part of the output. Of equal ones the last wins.
Result<Kernel> make_max_unpool(const Binding& binding) {
  const TensorType& output = binding.output(0);
  const int64_t count = binding.input(0).size();
  const int64_t limit = output.size();
  const size_t width = size_of(output.dtype);
  const int64_t grain = std::max(64 * kElementsPerSlice, ceil_div(output.size(), 8));
  return over_range(output.size(), grain, [=](const Slice& slice, int64_t begin, int64_t end) {
    std::memset(slice.out<std::byte>(0) + begin * width, 0, (end - begin) * width);
    for (int64_t source = 0; source < count; ++source) {
      const int64_t index = slice.in<int64_t>(1)[source];
      if (index < 0 || index >= limit)
        return slice.fail(fmt::format("index {} is out of range for {}", index, to_string(output.shape)));
      if (index >= begin && index < end)
        std::memcpy(slice.out<std::byte>(0) + index * width, slice.in<std::byte>(0) + source * width, width);
    }
  });
}

}  // namespace

void add_max_unpool_kernels(Kernels& kernels) { kernels["MaxUnpool"] = make_max_unpool; }

}  // namespace cuelight::cpu
