#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/convolution/conv.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/convolution/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// `Pixels` outputs that repeat `patch`, and share each load of a weight. The weights are [taps, channels].
template <int Pixels, int Vectors>
HWY_INLINE void convolve_tile(const Patch& patch, const float* x, const float* weights, float* y,
                              int64_t channels) {
  const int64_t step = patch.step() * channels;
  const int64_t stride = patch.stride() * channels;
  over_channels<Vectors>(channels, [&]<int N>(auto tag, int64_t at) HWY_ATTR {
    const size_t lanes = hn::Lanes(tag);
    hn::Vec<decltype(tag)> sums[Pixels * N];
    for (auto& sum : sums) sum = hn::Zero(tag);
    patch.for_each_row([&](int64_t pixel, int64_t first, int64_t taps) HWY_ATTR {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = x + pixel * channels + tap * step + at;
        for (int n = 0; n < N; ++n) {
          const auto factor = hn::LoadU(tag, weights + (first + tap) * channels + at + n * lanes);
          for (int p = 0; p < Pixels; ++p) {
            sums[p * N + n] =
                hn::MulAdd(hn::LoadU(tag, from + p * stride + n * lanes), factor, sums[p * N + n]);
          }
        }
      }
    });
    for (int sum = 0; sum < Pixels * N; ++sum)
      hn::StoreU(sums[sum], tag, y + sum / N * channels + at + sum % N * lanes);
  });
}

constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<float>());
constexpr int64_t kMostRepeatedTaps = 128;

// The same sums for channels that are fewer than a vector, which then spans pixels. Each tap has 2 * kLanes
// weights, which go round its channels.
void convolve_run(const Patch& patch, int64_t pixels, const float* x, const float* weights, float* y,
                  int64_t channels) {
  const int64_t step = patch.step() * channels;
  over_channels<4>(pixels * channels, [&]<int N>(auto tag, int64_t at) HWY_ATTR {
    hn::Vec<decltype(tag)> sums[N];
    const float* own[N];
    for (int n = 0; n < N; ++n) {
      sums[n] = hn::Zero(tag);
      own[n] = weights + (at + n * kLanes) % channels;
    }
    patch.for_each_row([&](int64_t pixel, int64_t first, int64_t taps) HWY_ATTR {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = x + pixel * channels + tap * step + at;
        for (int n = 0; n < N; ++n)
          sums[n] = hn::MulAdd(hn::LoadU(tag, from + n * kLanes),
                               hn::LoadU(tag, own[n] + (first + tap) * 2 * kLanes), sums[n]);
      }
    });
    for (int n = 0; n < N; ++n) hn::StoreU(sums[n], tag, y + at + n * kLanes);
  });
}

// Both tiles have enough sums to hide the latency of each, and fit 16 registers.
void convolve_channels(Patch patch, int64_t pixels, const float* x, const float* weights, float* y,
                       int64_t channels, int64_t taps) {
  constexpr int kTilePixels = 4;
  constexpr int64_t kLongestRun = 64;
  const bool has_runs = channels < kLanes && patch.stride() == 1 && taps <= kMostRepeatedTaps;
  float repeated[kMostRepeatedTaps * 2 * kLanes];
  for (int64_t tap = 0; has_runs && tap < taps; ++tap) {
    float* own = repeated + tap * 2 * kLanes;
    for (int64_t at = 0; at < 2 * kLanes; ++at)
      own[at] = at < channels ? weights[tap * channels + at] : own[at - channels];
  }
  for (int64_t pixel = 0; pixel < pixels;) {
    int64_t run = has_runs && patch.repeats(1) ? std::min(kLongestRun, pixels - pixel) : 0;
    while (run > 0 && !patch.repeats(run)) --run;
    if (run * channels >= kLanes) {
      convolve_run(patch, run, x, repeated, y + pixel * channels, channels);
      patch.advance_over(run);
      pixel += run;
    } else if (pixel + kTilePixels <= pixels && patch.repeats(kTilePixels)) {
      convolve_tile<kTilePixels, 2>(patch, x, weights, y + pixel * channels, channels);
      patch.advance_over(kTilePixels);
      pixel += kTilePixels;
    } else {
      convolve_tile<1, 4>(patch, x, weights, y + pixel * channels, channels);
      patch.advance();
      ++pixel;
    }
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(convolve_channels);

constexpr int64_t kMultiplyAddsPerSlice =
    8 * kElementsPerSlice;  // Each costs a fraction of a simple element.

constexpr int64_t kWidestVector = kTensorAlignment / sizeof(float);

// As [filters of a group, taps, groups].
const float* pack_taps(const Convolution& conv, const float* weights, const float* scale, std::byte* memory) {
  auto* packed = reinterpret_cast<float*>(memory);
  const int64_t taps = conv.window.taps();
  for (int64_t filter = 0; filter < conv.all_filters(); ++filter) {
    const float factor = scale ? scale[filter] : 1;
    float* to = packed + filter % conv.filters * taps * conv.groups + filter / conv.filters;
    for (int64_t tap = 0; tap < taps; ++tap) to[tap * conv.groups] = weights[filter * taps + tap] * factor;
  }
  return packed;
}

// Each of a group's filters has a plane of `count` results.
void interleave_filters(const float* __restrict planes, float* __restrict y, int64_t count, int64_t filters) {
  const auto interleave = [&](auto known) {
    for (int64_t at = 0; at < count; ++at) {
      for (int64_t filter = 0; filter < known; ++filter) y[at * known + filter] = planes[filter * count + at];
    }
  };
  // The usual counts vectorise.
  if (filters == 2) return interleave(std::integral_constant<int64_t, 2>());
  filters == 4 ? interleave(std::integral_constant<int64_t, 4>()) : interleave(filters);
}

}  // namespace

bool suits_depthwise(const Convolution& conv) {
  constexpr int64_t kMostFilters = 4;  // Of a group. More make a product of their own worth its gathering.
  const bool fills_vectors = conv.groups >= kWidestVector || conv.window.axes.back().stride == 1;
  return conv.groups > 1 && conv.channels == 1 && conv.filters <= (fills_vectors ? kMostFilters : 1);
}

Result<Kernel> make_depthwise_convolution(const Binding& binding, const Convolution& conv) {
  const TensorType& type = binding.input(ConvInput::kWeights);
  PackedWeights packed;
  if (binding.constant(ConvInput::kWeights)) {
    const auto fill = [&](std::byte* to) {
      pack_taps(conv, constant_weights(binding), constant_scale(binding), to);
    };
    CUELIGHT_ASSIGN(packed, binding.pack(fmt::format("conv.depthwise/{}", conv.filters),
                                         {ConvInput::kWeights, ConvInput::kScale}, type.byte_size(), fill));
  }
  if (packed && conv.filters == 1 && conv.groups >= kWidestVector && (conv.is_3x3(1) || conv.is_3x3(2)))
    return depthwise_3x3_kernel(conv, packed);
  // A few tiles; or enough to repay packing in each slice.
  const int64_t grain = std::max<int64_t>(kMultiplyAddsPerSlice / type.size(), packed ? 16 : 64);
  const size_t weight_bytes = packed ? 0 : type.byte_size();
  const auto run = [=](const Slice& slice, int64_t begin, int64_t end) {
    const float* weights =
        packed ? reinterpret_cast<const float*>(packed.get())
               : pack_taps(conv, slice.in<float>(ConvInput::kWeights), nullptr, slice.scratch);
    const Rows<float> y = conv.output(slice, begin, 0);
    const int64_t taps = conv.window.taps();
    const int64_t count = (end - begin) * conv.groups;
    float* planes = conv.filters == 1 ? y.data : reinterpret_cast<float*>(slice.scratch + weight_bytes);
    for (int64_t filter = 0; filter < conv.filters; ++filter) {
      HWY_DYNAMIC_DISPATCH(convolve_channels)
      (Patch(conv.window, begin), end - begin, slice.in<float>(ConvInput::kX),
       weights + filter * taps * conv.groups, planes + filter * count, conv.groups, taps);
    }
    if (conv.filters > 1) interleave_filters(planes, y.data, count, conv.filters);
    apply_epilogue(conv.epilogue(slice, begin, 0), {y.data, y.stride}, y, end - begin, conv.all_filters());
  };
  return over_range(conv.pixels(), grain, run)
      .with_scratch(weight_bytes + (conv.filters == 1 ? 0 : grain * conv.all_filters() * sizeof(float)));
}

}  // namespace cuelight::cpu
#endif
