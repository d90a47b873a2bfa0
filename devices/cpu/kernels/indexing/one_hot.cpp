#include <cmath>
#include <cstring>

#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

Result<Kernel> make_one_hot(const Binding& binding) {
  const TensorType& output = binding.output(0);
  CUELIGHT_ASSIGN(const int64_t axis,
                  normalize_axis(binding.attributes().integer("axis", -1), output.rank()));
  const AxisLines lines(output.shape, axis);
  const auto depth = static_cast<double>(lines.length);
  const bool counts_from_back = binding.opset() >= 11;
  const NumberReader read(binding.input(0).dtype);
  const RowFunction copy = copy_row(output.dtype);
  const size_t width = size_of(output.dtype);
  // A slice reads the index of each line that crosses it, so it should have much of each.
  const int64_t grain = std::clamp(64 * lines.step, kElementsPerSlice, 16 * kElementsPerSlice);
  return over_range(output.size(), grain, [=](const Slice& slice, int64_t begin, int64_t end) {
    std::byte* out = slice.out<std::byte>(0);
    fill_row(copy, out + begin * width, slice.in<std::byte>(2), end - begin);
    const int64_t columns = lines.length * lines.step;
    for_each_row_part(begin, end, columns, [&](int64_t row, int64_t first, int64_t stop) {
      // Once for each line that crosses this part.
      for (int64_t column = first; column < std::min(stop, first + lines.step); ++column) {
        const int64_t line = column % lines.step;
        double index = std::trunc(read(slice.in<std::byte>(0), row * lines.step + line));
        if (index < 0 && counts_from_back) index += depth;
        if (!(index >= 0 && index < depth)) continue;
        const int64_t hot = static_cast<int64_t>(index) * lines.step + line;
        if (hot < first || hot >= stop) continue;
        std::memcpy(out + (row * columns + hot) * width, slice.in<std::byte>(2) + width, width);
      }
    });
  });
}

Result<Kernel> make_eye_like(const Binding& binding) {
  const TensorType& output = binding.output(0);
  const int64_t columns = output.shape[1];
  const int64_t k = std::clamp(binding.attributes().integer("k", 0), -output.shape[0], columns);
  const ElementBytes one = element_of(output.dtype, 1);
  const size_t width = size_of(output.dtype);
  return over_range(output.size(), kElementsPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
    std::byte* out = slice.out<std::byte>(0);
    std::memset(out + begin * width, 0, (end - begin) * width);
    for_each_row_part(begin, end, columns, [&](int64_t row, int64_t first, int64_t stop) {
      if (row + k < first || row + k >= stop) return;
      std::memcpy(out + (row * columns + row + k) * width, one.bytes.data(), width);
    });
  });
}

}  // namespace

void add_one_hot_kernels(Kernels& kernels) {
  kernels["OneHot"] = make_one_hot;
  kernels["EyeLike"] = make_eye_like;
}

}  // namespace cuelight::cpu
