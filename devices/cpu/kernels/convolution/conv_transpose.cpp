#include "cuelight/devices/cpu/kernels/convolution/conv_transpose.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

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

// The windows along an axis whose `tap` is on the elements [first, stop), as a range of the same kind.
std::pair<int64_t, int64_t> windows_on(const WindowAxis& axis, int64_t tap, int64_t first, int64_t stop) {
  const auto before = [&](int64_t limit) {
    return std::min(axis.output, ceil_div(std::max<int64_t>(limit + axis.pad_begin - tap * axis.dilation, 0),
                                          axis.stride));
  };
  return {before(first), before(stop)};
}

// For few filters in all, where the longest loop is along a row.
template <class T>
class TransposedRows {
 public:
  explicit TransposedRows(const TransposedConvolution& conv)
      : conv_(conv), all_filters_(conv.groups * conv.filters) {}

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const WindowAxis& depth = conv_.window.axes[0];
    const WindowAxis& height = conv_.window.axes[1];
    const WindowAxis& width = conv_.window.axes[2];
    for_each_row_part(begin, end, width.input, [&](int64_t row, int64_t first, int64_t stop) {
      T* y = slice.out<T>(0) + row * width.input * all_filters_;
      for (int64_t filter = 0; filter < all_filters_; ++filter) {
        const T bias = conv_.has_bias ? slice.in<T>(2)[filter] : 0;
        for (int64_t column = first; column < stop; ++column) y[column * all_filters_ + filter] = bias;
      }
      const int64_t plane = row / height.input;
      for_each_cover(depth, plane % depth.input, [&](int64_t z, int64_t z_tap) {
        for_each_cover(height, row % height.input, [&](int64_t source, int64_t y_tap) {
          const int64_t pixel =
              ((plane / depth.input * depth.output + z) * height.output + source) * width.output;
          add_row(slice.in<T>(0) + pixel * conv_.groups * conv_.channels,
                  slice.in<T>(1) + (z_tap * height.kernel + y_tap) * width.kernel, y, first, stop);
        });
      });
    });
  }

 private:
  void add_row(const T* x, const T* weights, T* y, int64_t first, int64_t stop) const {
    const WindowAxis& width = conv_.window.axes[2];
    const int64_t all_channels = conv_.groups * conv_.channels;
    const int64_t step = std::min(width.stride, width.input) * all_filters_;
    for (int64_t tap = 0; tap < width.kernel; ++tap) {
      const auto [left, right] = windows_on(width, tap, first, stop);
      stop_point(right - left + 1);
      for (int64_t channel = 0; channel < all_channels && left < right; ++channel) {
        const T* __restrict from = x + left * all_channels + channel;
        for (int64_t filter = 0; filter < conv_.filters; ++filter) {
          const T weight = weights[(channel * conv_.filters + filter) * conv_.window.taps() + tap];
          T* __restrict to = y + (width.start(left) + tap * width.dilation) * all_filters_ +
                             channel / conv_.channels * conv_.filters + filter;
          for (int64_t at = 0; at < right - left; ++at) to[at * step] += from[at * all_channels] * weight;
        }
      }
    }
  }

  TransposedConvolution conv_;
  int64_t all_filters_;
};

template <class T>
Kernel plain_transposed_kernel(const TransposedConvolution& conv) {
  const int64_t pixels = conv.window.input_pixels();
  const int64_t taps = conv.window.taps();
  const int64_t all_filters = conv.groups * conv.filters;
  constexpr int64_t kFew = 8;
  if (all_filters < kFew && conv.channels > 0 && conv.channels < kFew && conv.window.output_pixels() > 0)
    return over_range(conv.images * pixels, kElementsPerSlice / 4, TransposedRows<T>(conv));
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
  TransposedConvolution conv{window,     binding.output(0).shape[0], groups, weights[0] / groups,
                             weights[1], binding.has_input(2)};
  if (binding.output(0).dtype == DType::kFloat64) return plain_transposed_kernel<double>(conv);
  constexpr int64_t kLeastProduct =
      8;  // Weights in one tap of a group, below which a vector is mostly empty.
  if (conv.channels * conv.filters < kLeastProduct) return plain_transposed_kernel<float>(conv);
  if (binding.constant(1) && suits_scatter(conv)) return make_transposed_scatter(binding, conv);
  // One input pixel may as well have any stride, and with this one no tap is multiplied by padding.
  for (WindowAxis& axis : conv.window.axes) {
    if (axis.output == 1) axis.stride = axis.extent();
  }
  return make_transposed_product(binding, conv);
}

// Adds `count` neighbouring elements to ones that are `stride` apart.
template <class T>
void add_run(const std::byte* from, std::byte* to, int64_t count, int64_t stride) {
  const T* __restrict x = reinterpret_cast<const T*>(from);
  T* __restrict y = reinterpret_cast<T*>(to);
  for (int64_t at = 0; at < count; ++at) y[at * stride] = wrapping_add(y[at * stride], x[at]);
}

void or_run(const std::byte* from, std::byte* to, int64_t count, int64_t stride) {
  for (int64_t at = 0; at < count; ++at) to[at * stride] |= from[at];
}

// Unlike the convolutions it scatters, by rows, as each slice has whole planes.
Result<Kernel> make_col2im(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, col2im_window(binding));
  const DType dtype = binding.output(0).dtype;
  const auto add =
      dtype == DType::kBool ? or_run : visit_number(dtype, []<class T>(T) { return &add_run<T>; });
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  const auto add_plane = [=](const Slice& slice, int64_t plane) {
    const WindowAxis& depth = window.axes[0];
    const WindowAxis& height = window.axes[1];
    const WindowAxis& width = window.axes[2];
    std::byte* image = slice.out<std::byte>(0) + plane * window.input_pixels() * bytes;
    for_each_chunk(window.input_pixels(), [&](int64_t begin, int64_t end) {
      std::memset(image + begin * bytes, 0, (end - begin) * bytes);
    });
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      stop_point(window.output_pixels());
      const auto place = window.place_of(tap, &WindowAxis::kernel);
      const auto [front, back] = windows_on(depth, place[0], 0, depth.input);
      const auto [top, bottom] = windows_on(height, place[1], 0, height.input);
      const auto [left, right] = windows_on(width, place[2], 0, width.input);
      const int64_t blocks = (plane * window.taps() + tap) * window.output_pixels();
      for (int64_t z = front; z < back; ++z) {
        for (int64_t y = top; y < bottom; ++y) {
          const int64_t row = (depth.start(z) + place[0] * depth.dilation) * height.input + height.start(y) +
                              place[1] * height.dilation;
          for (int64_t x = left; x < right; x += kWorkPerStopCheck) {
            const int64_t count = std::min(kWorkPerStopCheck, right - x);
            add(slice.in<std::byte>(0) + (blocks + (z * height.output + y) * width.output + x) * bytes,
                image + (row * width.input + width.start(x) + place[2] * width.dilation) * bytes, count,
                width.stride);
            if (window.output_pixels() > kWorkPerStopCheck) stop_point(count);
          }
        }
      }
    }
  };
  return over_indices(binding.output(0).size() / window.input_pixels(),
                      kElementsPerSlice / (window.input_pixels() + window.taps() * window.output_pixels()),
                      add_plane);
}

}  // namespace

void add_conv_transpose_kernels(Kernels& kernels) {
  kernels["ConvTranspose"] = make_conv_transpose;
  kernels["Col2Im"] = make_col2im;
}

}  // namespace cuelight::cpu
