#include "cuelight/devices/cpu/kernels/convolution/conv_transpose.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

// Each output element gathers from the windows that cover it, so that no two slices add to the same one.

namespace cuelight::cpu {
namespace {

// Calls visit(position, tap) for each window along `axis` that has a tap on the element `index`.
template <class Visit>
void for_each_cover(const WindowAxis& axis, int64_t index, const Visit& visit) {
  const int64_t padded = index + axis.pad_begin;
  const int64_t last = std::min(padded / axis.stride, axis.output - 1);
  const int64_t first = first_reaching(axis, index);
  if (axis.dilation == 1) {
    for (int64_t position = first; position <= last; ++position)
      visit(position, padded - position * axis.stride);
    return;
  }
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t start = padded - tap * axis.dilation;
    if (start >= 0 && start % axis.stride == 0 && start / axis.stride <= last)
      visit(start / axis.stride, tap);
  }
}

// Likewise over all axes, for a pixel of one image.
template <class Visit>
void for_each_cover(const Window& window, int64_t pixel, const Visit& visit) {
  const auto place = window.place_of(pixel, &WindowAxis::input);
  const WindowAxis& height = window.axes[1];
  const WindowAxis& width = window.axes[2];
  for_each_cover(window.axes[0], place[0], [&](int64_t z, int64_t z_tap) {
    for_each_cover(height, place[1], [&](int64_t y, int64_t y_tap) {
      for_each_cover(width, place[2], [&](int64_t x, int64_t x_tap) {
        visit((z * height.output + y) * width.output + x,
              (z_tap * height.kernel + y_tap) * width.kernel + x_tap);
      });
    });
  });
}

template <class T>
Kernel plain_transposed_kernel(const TransposedConvolution& conv) {
  const int64_t pixels = conv.window.input_pixels();
  const int64_t taps = conv.window.taps();
  const int64_t all_filters = conv.groups * conv.filters;
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      T* y = slice.out<T>(0) + pixel * all_filters;
      for (int64_t filter = 0; filter < all_filters; ++filter)
        y[filter] = conv.has_bias ? slice.in<T>(2)[filter] : 0;
      if (conv.channels == 0) continue;
      for_each_cover(conv.window, pixel % pixels, [&](int64_t source, int64_t tap) {
        const T* x = slice.in<T>(0) +
                     (pixel / pixels * conv.window.output_pixels() + source) * conv.groups * conv.channels;
        const T* weights = slice.in<T>(1) + tap;
        for (int64_t channel = 0; channel < conv.channels; ++channel) {
          for (int64_t filter = 0; filter < conv.filters; ++filter) {
            for (int64_t group = 0; group < conv.groups; ++group) {
              const int64_t own = group * conv.channels + channel;
              y[group * conv.filters + filter] += x[own] * weights[(own * conv.filters + filter) * taps];
            }
          }
        }
      });
    }
  };
  return over_range(conv.images * pixels, 16 * kElementsPerSlice / all_filters / (conv.channels + 1) / taps,
                    body);
}

Result<Kernel> make_conv_transpose(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, conv_transpose_window(binding));
  const Shape& weights = binding.input(1).shape;
  const int64_t groups = binding.attributes().integer("group", 1);
  const TransposedConvolution conv{window,     binding.output(0).shape[0], groups, weights[0] / groups,
                                   weights[1], binding.has_input(2)};
  if (binding.output(0).dtype == DType::kFloat64) return plain_transposed_kernel<double>(conv);
  constexpr int64_t kLeastProduct =
      8;  // Weights in one tap of a group, below which a vector is mostly empty.
  if (conv.channels * conv.filters < kLeastProduct) return plain_transposed_kernel<float>(conv);
  if (binding.constant(1) && suits_scatter(conv)) return make_transposed_scatter(binding, conv);
  return make_transposed_product(binding, conv);
}

template <class T>
void add_element(const std::byte* from, std::byte* to) {
  *reinterpret_cast<T*>(to) = wrapping_add(*reinterpret_cast<T*>(to), *reinterpret_cast<const T*>(from));
}

Result<Kernel> make_col2im(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, col2im_window(binding));
  const DType dtype = binding.output(0).dtype;
  auto add = visit_number(dtype, []<class T>(T) { return &add_element<T>; });
  if (dtype == DType::kBool) add = [](const std::byte* from, std::byte* to) { *to |= *from; };
  const size_t width = size_of(dtype);
  return over_range(
      binding.output(0).size(), kElementsPerSlice / window.taps(),
      [=](const Slice& slice, int64_t begin, int64_t end) {
        std::memset(slice.out<std::byte>(0) + begin * width, 0, (end - begin) * width);
        for (int64_t index = begin; index < end; ++index) {
          const int64_t plane = index / window.input_pixels();
          for_each_cover(window, index % window.input_pixels(), [&](int64_t block, int64_t tap) {
            add(slice.in<std::byte>(0) +
                    ((plane * window.taps() + tap) * window.output_pixels() + block) * width,
                slice.out<std::byte>(0) + index * width);
          });
        }
      });
}

}  // namespace

void add_conv_transpose_kernels(Kernels& kernels) {
  kernels["ConvTranspose"] = make_conv_transpose;
  kernels["Col2Im"] = make_col2im;
}

}  // namespace cuelight::cpu
