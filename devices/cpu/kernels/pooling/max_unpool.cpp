#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// Each slice reads all the indices, and keeps those of its part of the output. Of equal ones the last wins.
template <class T>
Kernel max_unpool_kernel(const TensorType& output, int64_t count) {
  const int64_t limit = output.size();
  const int64_t grain = std::max(64 * kElementsPerSlice, ceil_div(output.size(), 8));
  return over_range(output.size(), grain, [=](const Slice& slice, int64_t begin, int64_t end) {
    const T* x = slice.in<T>(0);
    const auto* indices = slice.in<int64_t>(1);
    T* y = slice.out<T>(0);
    std::fill(y + begin, y + end, 0);
    for (int64_t source = 0, stop = count; source < stop; ++source) {
      const int64_t index = indices[source];
      if (index >= begin && index < end) {
        y[index] = x[source];
      } else if (index < 0 || index >= limit) {
        return slice.fail(fmt::format("index {} is out of range for {}", index, to_string(output.shape)));
      }
    }
  });
}

Result<Kernel> make_max_unpool(const Binding& binding) {
  return visit_width(binding.output(0).dtype, [&]<class T>(T) {
    return max_unpool_kernel<T>(binding.output(0), binding.input(0).size());
  });
}

}  // namespace

void add_max_unpool_kernels(Kernels& kernels) { kernels["MaxUnpool"] = make_max_unpool; }

}  // namespace cuelight::cpu
