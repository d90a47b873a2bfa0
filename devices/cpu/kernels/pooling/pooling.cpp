#include "cuelight/devices/cpu/kernels/pooling/pooling.h"

#include <limits>

#include "cuelight/devices/cpu/kernels/common/patch.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/pooling/separable_pooling.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/pooling/pooling.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = 4;           // Independent chains, to hide the latency of each.
constexpr int64_t kTapsPerSum = 256;  // Large windows are summed in parts, or rounding errors pile up.

// In both: `pixels` outputs from `patch` on, and `count` channels of pixels that are `channels` apart.
// A stop point takes the sums out of their registers, so only the versions for large windows have those.

template <bool kIsLarge>
void find_maxima(Patch patch, int64_t pixels, const float* x, float* y, int64_t count, int64_t channels) {
  const int64_t step = patch.step() * channels;
  for (; pixels > 0; --pixels, patch.advance(), y += channels) {
    over_channels<kVectors>(count, [&]<int N>(auto tag, int64_t at) HWY_ATTR {
      const size_t lanes = hn::Lanes(tag);
      hn::Vec<decltype(tag)> best[N];
      for (auto& value : best) value = hn::Set(tag, -std::numeric_limits<float>::infinity());
      patch.for_each_row([&](int64_t pixel, int64_t, int64_t taps) HWY_ATTR {
        for (int64_t tap = 0; tap < taps; ++tap) {
          if (kIsLarge && tap % kTapsPerSum == 0) [[unlikely]]
            stop_point(kTapsPerSum);
          for (int n = 0; n < N; ++n) {
            const auto value = hn::LoadU(tag, x + pixel * channels + tap * step + at + n * lanes);
            best[n] = hn::IfThenElse(hn::Or(hn::Gt(value, best[n]), hn::IsNaN(value)), value, best[n]);
          }
        }
      });
      for (int n = 0; n < N; ++n) hn::StoreU(best[n], tag, y + at + n * lanes);
    });
  }
}

template <bool kIsLarge>
void find_means(Patch patch, int64_t pixels, const float* x, float* y, int64_t count, int64_t channels,
                bool counts_padding) {
  const int64_t step = patch.step() * channels;
  for (; pixels > 0; --pixels, patch.advance(), y += channels) {
    const auto divisor = static_cast<float>(counts_padding ? patch.padded_taps() : patch.taps());
    over_channels<kVectors>(count, [&]<int N>(auto tag, int64_t at) HWY_ATTR {
      const size_t lanes = hn::Lanes(tag);
      hn::Vec<decltype(tag)> total[N];
      for (auto& value : total) value = hn::Zero(tag);
      patch.for_each_row([&](int64_t pixel, int64_t, int64_t taps) HWY_ATTR {
        for (int64_t tap = 0; tap < taps;) {
          if (kIsLarge) stop_point(kTapsPerSum);
          hn::Vec<decltype(tag)> part[N];
          for (auto& value : part) value = hn::Zero(tag);
          for (const int64_t end = std::min(taps, tap + kTapsPerSum); tap < end; ++tap) {
            const float* from = x + pixel * channels + tap * step + at;
            for (int n = 0; n < N; ++n) part[n] = hn::Add(part[n], hn::LoadU(tag, from + n * lanes));
          }
          for (int n = 0; n < N; ++n) total[n] = hn::Add(total[n], part[n]);
        }
      });
      for (int n = 0; n < N; ++n)
        hn::StoreU(hn::Div(total[n], hn::Set(tag, divisor)), tag, y + at + n * lanes);
    });
  }
}

void pool_pixels(Pool pool, bool is_large, const Patch& patch, int64_t pixels, const float* x, float* y,
                 int64_t count, int64_t channels) {
  if (pool == Pool::kMax)
    return (is_large ? find_maxima<true> : find_maxima<false>)(patch, pixels, x, y, count, channels);
  (is_large ? find_means<true> : find_means<false>)(patch, pixels, x, y, count, channels,
                                                    pool == Pool::kMeanWithPadding);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(pool_pixels);

constexpr int64_t kReadsPerSlice = 4 * kElementsPerSlice;  // A tap costs less than a whole simple element.
constexpr int64_t kChannelsPerBlock = 64;                  // kVectors of the widest vectors.

// Slices are runs of pixels. Where one pixel is work enough, as in a global pool, they split its channels.
Kernel pool_kernel(const Binding& binding, const Window& window, Pool pool) {
  if (binding.input(0).dtype != DType::kFloat32 || binding.has_output(1) || pool == Pool::kNorm) {
    return generic_pool_kernel(binding, window, pool);
  }
  const bool is_global = window.output_pixels() == 1 && window.taps() == window.input_pixels() &&
                         Patch(window, 0).taps() == window.taps();
  std::optional<Kernel> along_rows = is_global ? narrow_global_pool_kernel(binding, window.taps(), pool)
                                               : separable_pool_kernel(binding, window, pool);
  if (along_rows) return std::move(*along_rows);
  const int64_t channels = binding.output(0).shape[1];
  const int64_t pixels = binding.output(0).size() / channels;
  const int64_t taps = std::clamp<int64_t>(window.input_pixels(), 1, window.taps());
  const int64_t outputs = ceil_div(kReadsPerSlice, taps);
  const int64_t block = std::min(channels, round_up(outputs, kChannelsPerBlock));
  const int64_t blocks = ceil_div(channels, block);
  const int64_t run = ceil_div(outputs, block);
  return {.slices = ceil_div(pixels, run) * blocks, .run = [=](const Slice& slice) {
            const int64_t pixel = slice.index / blocks * run;
            const int64_t channel = slice.index % blocks * block;
            const Patch patch(window, pixel);
            const int64_t length = std::min(run, pixels - pixel);
            const int64_t count = std::min(block, channels - channel);
            // An empty input may be null.
            const float* x = window.input_pixels() > 0 ? slice.in<float>(0) + channel : nullptr;
            float* y = slice.out<float>(0) + pixel * channels + channel;
            HWY_DYNAMIC_DISPATCH(pool_pixels)
            (pool, taps > kWorkPerStopCheck, patch, length, x, y, count, channels);
          }};
}

template <Pool Kind>
Result<Kernel> make_sliding_pool(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, pooling_window(binding));
  return pool_kernel(binding, window, Kind);
}

Result<Kernel> make_average_pool(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, pooling_window(binding));
  const bool counts_padding = binding.attributes().integer("count_include_pad", 0) != 0;
  return pool_kernel(binding, window, counts_padding ? Pool::kMeanWithPadding : Pool::kMean);
}

template <Pool Kind>
Result<Kernel> make_global_pool(const Binding& binding) {
  const int64_t pixels = element_count(std::span(binding.input(0).shape).subspan(2));
  Window window;
  window.axes.back() = {.input = pixels, .kernel = std::max<int64_t>(pixels, 1)};
  return pool_kernel(binding, window, Kind);
}

}  // namespace

void add_pooling_kernels(Kernels& kernels) {
  kernels["MaxPool"] = make_sliding_pool<Pool::kMax>;
  kernels["LpPool"] = make_sliding_pool<Pool::kNorm>;
  kernels["GlobalLpPool"] = make_global_pool<Pool::kNorm>;
  kernels["AveragePool"] = make_average_pool;
  kernels["GlobalMaxPool"] = make_global_pool<Pool::kMax>;
  kernels["GlobalAveragePool"] = make_global_pool<Pool::kMean>;
}

}  // namespace cuelight::cpu
#endif
