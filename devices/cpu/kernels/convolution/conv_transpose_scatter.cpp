#include "cuelight/devices/cpu/kernels/convolution/conv_transpose.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"

// A few filters leave a vector mostly empty, as in the last layer of a decoder. So here the product's columns
// are all taps of all filters, and its results are added to the output. A slice owns a box of the output, and
// multiplies the input pixels around its edges a second time.

namespace cuelight::cpu {
namespace {

constexpr std::array<int64_t, Window::kAxes> kBoxStrides = {4, 16, 96};
constexpr int64_t kMostOverlap = 8;  // Windows over one pixel, along an axis.

// Along one axis: the output's [begin, end), and the input positions [first, stop) that reach it.
struct BoxSide {
  int64_t begin, end, first, stop;
};
using Box = std::array<BoxSide, Window::kAxes>;

class TransposedScatter {
 public:
  TransposedScatter(const TransposedConvolution& conv, PackedWeights packed)
      : conv_(conv), columns_(conv.filters * conv.window.taps()), packed_(std::move(packed)) {}

  int64_t slices() const { return conv_.images * boxes(0) * boxes(1) * boxes(2) * conv_.groups; }
  size_t scratch_bytes() const {
    return packed_size(std::min(kBoxStrides.back() + kMostOverlap, conv_.window.axes.back().output),
                       columns_) *
           sizeof(float);
  }

  void operator()(const Slice& slice) const {
    const int64_t group = slice.index % conv_.groups;
    int64_t image = slice.index / conv_.groups;
    Box box{};
    for (size_t at = Window::kAxes; at-- > 0; image /= boxes(at)) box[at] = side_of(at, image % boxes(at));
    const auto& [depth, height, width] = conv_.window.axes;
    const int64_t pitch = conv_.groups * conv_.channels;
    float* y =
        slice.out<float>(0) + (image * conv_.window.input_pixels() * conv_.groups + group) * conv_.filters;
    fill(box, conv_.has_bias ? slice.in<float>(2) + group * conv_.filters : nullptr, y);
    if (box[2].first >= box[2].stop) return;

    const float* panels =
        reinterpret_cast<const float*>(packed_.get()) + group * packed_size(conv_.channels, columns_);
    const Rows<float> products{reinterpret_cast<float*>(slice.scratch), packed_size(1, columns_)};
    for (int64_t plane = box[0].first; plane < box[0].stop; ++plane) {
      for (int64_t row = box[1].first; row < box[1].stop; ++row) {
        const int64_t pixel =
            ((image * depth.output + plane) * height.output + row) * width.output + box[2].first;
        multiply({slice.in<float>(0) + pixel * pitch + group * conv_.channels, pitch}, panels, products,
                 box[2].stop - box[2].first, conv_.channels, products.stride, {});
        for (int64_t taps = 0; taps < depth.kernel * height.kernel; ++taps) {
          const int64_t to_plane = depth.start(plane) + taps / height.kernel;
          const int64_t to_row = height.start(row) + taps % height.kernel;
          if (to_plane < box[0].begin || to_plane >= box[0].end || to_row < box[1].begin ||
              to_row >= box[1].end)
            continue;
          add_row(box[2], products.from(0, taps * width.kernel), row_of(y, to_plane, to_row));
        }
      }
    }
  }

 private:
  int64_t boxes(size_t at) const {
    return ceil_div(conv_.window.axes[at].input, kBoxStrides[at] * conv_.window.axes[at].stride);
  }

  BoxSide side_of(size_t at, int64_t index) const {
    const WindowAxis& axis = conv_.window.axes[at];
    const int64_t begin = index * kBoxStrides[at] * axis.stride;
    const int64_t end = std::min(begin + kBoxStrides[at] * axis.stride, axis.input);
    return {begin, end, first_reaching(axis, begin),
            std::min(ceil_div(end + axis.pad_begin, axis.stride), axis.output)};
  }

  Rows<float> row_of(float* y, int64_t plane, int64_t row) const {
    const Rows<float> pixels{y, conv_.groups * conv_.filters};
    return pixels.from((plane * conv_.window.axes[1].input + row) * conv_.window.axes[2].input, 0);
  }

  void fill(const Box& box, const float* bias, float* y) const {
    for (int64_t plane = box[0].begin; plane < box[0].end; ++plane) {
      for (int64_t row = box[1].begin; row < box[1].end; ++row) {
        const Rows<float> to = row_of(y, plane, row);
        for (int64_t filter = 0; filter < conv_.filters; ++filter) {
          const float value = bias ? bias[filter] : 0;
          for (int64_t x = box[2].begin; x < box[2].end; ++x) to.data[x * to.stride + filter] = value;
        }
      }
    }
  }

  // `products` starts at the first tap of one row of the kernel.
  void add_row(const BoxSide& side, Rows<float> products, Rows<float> to) const {
    const WindowAxis& axis = conv_.window.axes.back();
    const int64_t taps = conv_.window.taps();
    // The positions are innermost, as the taps and the filters are few.
    for (int64_t tap = axis.kernel; tap-- > 0;) {
      int64_t first = side.first;
      int64_t stop = side.stop;
      while (first < stop && axis.start(first) + tap < side.begin) ++first;
      while (first < stop && axis.start(stop - 1) + tap >= side.end) --stop;
      for (int64_t filter = 0; filter < conv_.filters && first < stop; ++filter) {
        float* y = to.from(axis.start(first) + tap, filter).data;
        const float* x = products.from(first - side.first, filter * taps + tap).data;
        const int64_t step = axis.stride * to.stride;
#pragma GCC unroll 4
        for (int64_t at = 0; at < stop - first; ++at) y[at * step] += x[at * products.stride];
      }
    }
  }

  TransposedConvolution conv_;
  int64_t columns_;
  PackedWeights packed_;
};

}  // namespace

bool suits_scatter(const TransposedConvolution& conv) {
  constexpr int64_t kMostFilters = 8;
  constexpr int64_t kMostWeights = int64_t{1}
                                   << 21;  // Of a group. A row of a box then takes some milliseconds.
  return conv.filters <= kMostFilters && conv.channels * conv.filters * conv.window.taps() <= kMostWeights &&
         std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
           return axis.dilation == 1 && axis.kernel <= kMostOverlap * axis.stride;
         });
}

Result<Kernel> make_transposed_scatter(const Binding& binding, const TransposedConvolution& conv) {
  const int64_t columns = conv.filters * conv.window.taps();
  CUELIGHT_ASSIGN(PackedWeights packed, pack_matrices(binding, 1, conv.channels, columns, columns, 1));
  const TransposedScatter scatter(conv, std::move(packed));
  return Kernel{.slices = scatter.slices(), .scratch_bytes = scatter.scratch_bytes(), .run = scatter};
}

}  // namespace cuelight::cpu
