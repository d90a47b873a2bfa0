
#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

Result<Kernel> make_constant_of_shape(const Binding& binding) {
  ElementBytes value;
  if (const auto* given = binding.attributes().find<Tensor>("value")) {
    std::memcpy(value.bytes.data(), given->data(), size_of(given->dtype()));
  }
  return fill_kernel(binding.output(0), value);
}

template <class Wide>
Kernel range_kernel(const TensorType& output) {
  return over_range(output.size(), kElementsPerSlice,
                    [widen = widener(output.dtype), narrow = narrower<Wide>(output.dtype),
                     width = size_of(output.dtype)](const Slice& slice, int64_t begin, int64_t end) {
                      Wide start;
                      Wide delta;
                      widen(slice.in<std::byte>(0), &start, 1);
                      widen(slice.in<std::byte>(2), &delta, 1);
                      WideChunk<Wide> values;
                      for (int64_t first = begin; first < end; first += kWideChunk) {
                        const int64_t count = std::min(kWideChunk, end - first);
                        for (int64_t at = 0; at < count; ++at)
                          values[at] =
                              wrapping_add(start, wrapping_multiply(static_cast<Wide>(first + at), delta));
                        narrow(values.data(), slice.out<std::byte>(0) + first * width, count);
                      }
                    });
}

Result<Kernel> make_range(const Binding& binding) {
  const TensorType& output = binding.output(0);
  return is_floating(output.dtype) ? range_kernel<double>(output) : range_kernel<int64_t>(output);
}

Result<Kernel> make_expand(const Binding& binding) {
  return pass_kernel(binding, broadcast_pass(binding, copy_row(binding.input(0).dtype), {0}));
}

Result<Kernel> make_tile(const Binding& binding) {
  const TensorType& input = binding.input(0);
  const Shape strides = byte_strides(input);
  RowPass pass{.function = copy_row(input.dtype)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    pass.loop.nest(binding.output(0).shape[axis] / input.shape[axis], {});
    pass.loop.nest(input.shape[axis], {strides[axis]});
  }
  return pass_kernel(binding, std::move(pass));
}

}  // namespace

void add_shape_kernels(Kernels& kernels) {
  kernels["ConstantOfShape"] = make_constant_of_shape;
  kernels["Range"] = make_range;
  kernels["Expand"] = make_expand;
  kernels["Tile"] = make_tile;
}

}  // namespace cuelight::cpu
