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

const float* pack_taps(const Convolution& conv, const float* weights, const float* scale, std::byte* memory) {
  auto* packed = reinterpret_cast<float*>(memory);
  const int64_t taps = conv.window.taps();
  for (int64_t channel = 0; channel < conv.groups; ++channel) {
    const float factor = scale ? scale[channel] : 1;
    for (int64_t tap = 0; tap < taps; ++tap)
      packed[tap * conv.groups + channel] = weights[channel * taps + tap] * factor;
  }
  return packed;
}

}  // namespace

Result<Kernel> make_depthwise_convolution(const Binding& binding, const Convolution& conv) {
  const TensorType& type = binding.input(ConvInput::kWeights);
  PackedWeights packed;
  if (binding.constant(ConvInput::kWeights)) {
    const auto fill = [&](std::byte* to) {
      pack_taps(conv, constant_weights(binding), constant_scale(binding), to);
    };
    CUELIGHT_ASSIGN(packed, binding.pack("conv.depthwise", {ConvInput::kWeights, ConvInput::kScale},
                                         type.byte_size(), fill));
  }
  if (packed && conv.groups >= kWidestVector && (conv.is_3x3(1) || conv.is_3x3(2)))
    return depthwise_3x3_kernel(conv, packed);
  const auto run = [=](const Slice& slice, int64_t begin, int64_t end) {
    const float* weights =
        packed ? reinterpret_cast<const float*>(packed.get())
               : pack_taps(conv, slice.in<float>(ConvInput::kWeights), nullptr, slice.scratch);
    const Rows<float> y = conv.output(slice, begin, 0);
    HWY_DYNAMIC_DISPATCH(convolve_channels)
    (Patch(conv.window, begin), end - begin, slice.in<float>(ConvInput::kX), weights, y.data, conv.groups,
     conv.window.taps());
    apply_epilogue(conv.epilogue(slice, begin, 0), {y.data, y.stride}, y, end - begin, conv.groups);
  };
  // A few tiles; or enough to repay packing in each slice.
  const int64_t least_pixels = packed ? 16 : 64;
  return over_range(conv.pixels(), std::max(kMultiplyAddsPerSlice / type.size(), least_pixels), run)
      .with_scratch(packed ? 0 : type.byte_size());
}

}  // namespace cuelight::cpu
#endif
