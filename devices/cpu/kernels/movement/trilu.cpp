#include <cstring>
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

Result<Kernel> make_trilu(const Binding& binding) {
  const TensorType& type = binding.input(0);
  const int64_t rows = type.shape[type.rank() - 2];
  const int64_t columns = type.shape.back();
  const bool is_upper = binding.attributes().integer("upper", 1) != 0;
  const bool has_k = binding.has_input(1);
  const size_t width = size_of(type.dtype);
  return over_range(type.size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
    const int64_t k = has_k ? std::clamp(*slice.in<int64_t>(1), -rows, columns) : 0;
    std::byte* out = slice.out<std::byte>(0);
    std::memcpy(out + begin * width, slice.in<std::byte>(0) + begin * width, (end - begin) * width);
    for_each_row_part(begin, end, columns, [&](int64_t row, int64_t first, int64_t stop) {
      const int64_t diagonal = row % rows + k;
      if (is_upper) {
        stop = std::min(stop, diagonal);
      } else {
        first = std::max(first, diagonal + 1);
      }
      if (first < stop) std::memset(out + (row * columns + first) * width, 0, (stop - first) * width);
    });
  });
}

}  // namespace

void add_trilu_kernels(Kernels& kernels) { kernels["Trilu"] = make_trilu; }

}  // namespace cuelight::cpu
