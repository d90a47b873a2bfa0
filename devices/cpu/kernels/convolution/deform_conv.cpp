#include <numeric>

#include "cuelight/devices/cpu/kernels/common/stencil.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/factor.h"

namespace cuelight::cpu {
namespace {

// Samples the patches of some pixels, each in the order of a filter's weights, and multiplies them.
template <class T>
class DeformedConvolution {
 public:
  enum Input : size_t { kX, kWeights, kOffsets, kBias, kMask };

  DeformedConvolution(const Binding& binding, const Window& window)
      : window_(window),
        axes_(binding.input(kX).rank() - 2),
        channels_(binding.input(kX).shape[1]),
        groups_(binding.attributes().integer("group", 1)),
        offset_groups_(binding.attributes().integer("offset_group", 1)),
        filters_(binding.output(0).shape[1] / groups_),
        depth_(channels_ / groups_ * window.taps()),
        has_bias_(binding.has_input(kBias)),
        has_mask_(binding.has_input(kMask)) {}

  Result<Kernel> kernel(const Binding& binding) {
    if (binding.constant(kWeights) && std::is_same_v<T, float>) {
      CUELIGHT_ASSIGN(packed_, pack_matrices(binding, kWeights, depth_, filters_, 1, depth_));
    }
    constexpr int64_t kMostPixels = 48;  // Enough to hide the fetching of the weights.
    const int64_t most_work = int64_t{1} << (packed_ ? 26 : 21);
    const int64_t pixels = std::clamp<int64_t>(most_work / binding.input(kWeights).size(), 1, kMostPixels);
    return over_range(binding.output(0).shape[0] * window_.output_pixels(), pixels, *this)
        .with_scratch((pixels * groups_ * depth_ + channels_) * sizeof(T));
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    T* spare = reinterpret_cast<T*>(slice.scratch);
    const Rows<T> patches{spare + channels_, groups_ * depth_};
    for (int64_t pixel = begin; pixel < end; ++pixel)
      sample(slice, pixel, spare, patches.from(pixel - begin, 0).data);
    for (int64_t group = 0; group < groups_; ++group) {
      const Rows<T> y = Rows<T>{slice.out<T>(0), groups_ * filters_}.from(begin, group * filters_);
      multiply_group(slice, group, {patches.data + group * depth_, patches.stride}, y, end - begin);
    }
  }

 private:
  void sample(const Slice& slice, int64_t pixel, T* spare, T* patch) const {
    const int64_t pixels = window_.output_pixels();
    const int64_t taps = window_.taps();
    const int64_t count = channels_ / offset_groups_;
    const auto position = window_.place_of(pixel % pixels, &WindowAxis::output);
    for (int64_t index = 0; index < offset_groups_ * taps; ++index) {
      stop_point(count + 16);
      const auto tap = window_.place_of(index % taps, &WindowAxis::kernel);
      const int64_t plane = pixel / pixels * offset_groups_ * taps + index;
      Stencil stencil(pixel / pixels);
      for (int64_t axis = 0; axis < axes_; ++axis) {
        const size_t at = Window::kAxes - axes_ + axis;
        const WindowAxis& along = window_.axes[at];
        const double offset = slice.in<T>(kOffsets)[(plane * axes_ + axis) * pixels + pixel % pixels];
        stencil.place(static_cast<double>(along.start(position[at]) + tap[at] * along.dilation) + offset,
                      along.input, {});
      }
      const int64_t first = index / taps * count;
      stencil.mix(slice.in<T>(kX) + first, channels_, count, spare);
      const T mask = has_mask_ ? slice.in<T>(kMask)[plane * pixels + pixel % pixels] : 1;
      T* to = patch + first * taps + index % taps;
      for (int64_t channel = 0; channel < count; ++channel) to[channel * taps] = spare[channel] * mask;
    }
  }

  void multiply_group(const Slice& slice, int64_t group, Rows<const T> patches, Rows<T> y,
                      int64_t rows) const {
    const T* bias = has_bias_ ? slice.in<T>(kBias) + group * filters_ : nullptr;
    if constexpr (std::is_same_v<T, float>) {
      if (packed_) {
        const float* panels =
            reinterpret_cast<const float*>(packed_.get()) + group * packed_size(depth_, filters_);
        return multiply(patches, panels, y, rows, depth_, filters_, {.bias = bias});
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t filter = 0; filter < filters_; ++filter) {
        stop_point(depth_ + 1);
        const T* weights = slice.in<T>(kWeights) + (group * filters_ + filter) * depth_;
        y.data[row * y.stride + filter] =
            std::inner_product(weights, weights + depth_, patches.from(row, 0).data, bias ? bias[filter] : 0);
      }
    }
  }

  Window window_;
  int64_t axes_, channels_, groups_, offset_groups_;
  int64_t filters_, depth_;  // Of one group.
  bool has_bias_, has_mask_;
  PackedWeights packed_;  // Null unless the weights are constant and float32.
};

Result<Kernel> make_deform_conv(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, convolution_window(binding));
  if (binding.output(0).dtype == DType::kFloat32)
    return DeformedConvolution<float>(binding, window).kernel(binding);
  return DeformedConvolution<double>(binding, window).kernel(binding);
}

}  // namespace

void add_deform_conv_kernels(Kernels& kernels) { kernels["DeformConv"] = make_deform_conv; }

}  // namespace cuelight::cpu
