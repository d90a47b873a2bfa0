#include "cuelight/devices/cpu/kernels/pooling/separable_pooling.h"

#include <cmath>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/reduction/direct_folds.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/pooling/separable_pooling.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

template <bool kIsMax>
HWY_INLINE void fold_runs_by(const float* from, std::span<const int64_t> offsets, float* to, int64_t count) {
  over_channels<4>(count, [&]<int N>(auto tag, int64_t at) HWY_ATTR {
    const size_t lanes = hn::Lanes(tag);
    hn::Vec<decltype(tag)> total[N];
    for (int n = 0; n < N; ++n) total[n] = hn::LoadU(tag, from + offsets[0] + at + n * lanes);
    for (const int64_t offset : offsets.subspan(1)) {
      for (int n = 0; n < N; ++n) {
        const auto value = hn::LoadU(tag, from + offset + at + n * lanes);
        total[n] = kIsMax ? hn::IfThenElse(hn::Or(hn::Gt(value, total[n]), hn::IsNaN(value)), value, total[n])
                          : hn::Add(total[n], value);
      }
    }
    for (int n = 0; n < N; ++n) hn::StoreU(total[n], tag, to + at + n * lanes);
  });
}

// The maximum or sum of the runs of `count` floats that start at `offsets`, of which there is at least one.
void fold_runs(bool is_max, const float* from, std::span<const int64_t> offsets, float* to, int64_t count) {
  is_max ? fold_runs_by<true>(from, offsets, to, count) : fold_runs_by<false>(from, offsets, to, count);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(fold_runs);

constexpr int64_t kFewChannels = 32;
constexpr int64_t kMostRuns = 256;     // Of one fold. Longer float32 sums would lose digits.
constexpr int64_t kLineFloats = 4096;  // Two lines stay in the first-level cache.

// A piece is some pixels of one output row.
class SeparablePool {
 public:
  SeparablePool(const Window& window, int64_t channels, Pool pool)
      : window_(window),
        channels_(channels),
        pool_(pool),
        piece_pixels_(
            std::min(across().output, std::max(kLineFloats / channels / across().stride, across().extent()))),
        pieces_per_row_(ceil_div(across().output, piece_pixels_)),
        line_floats_(((piece_pixels_ - 1) * across().stride + across().extent()) * channels) {
    for (int64_t tap = 0; tap < across().kernel; ++tap)
      columns_.push_back(tap * across().dilation * channels);
  }

  Kernel kernel(int64_t outputs) const {
    const int64_t runs = window_.axes[0].kernel * window_.axes[1].kernel + across().kernel;
    return over_indices(outputs / channels_ / across().output * pieces_per_row_,
                        16 * kElementsPerSlice / (runs * line_floats_ + kMostRuns), *this)
        .with_scratch(2 * line_floats_ * sizeof(float));
  }

  void operator()(const Slice& slice, int64_t piece) const {
    const int64_t row = pieces_per_row_ == 1 ? piece : piece / pieces_per_row_;
    const int64_t first = (piece - row * pieces_per_row_) * piece_pixels_;
    const int64_t pixels = std::min(piece_pixels_, across().output - first);
    const int64_t places = (pixels - 1) * across().stride + 1;
    auto* line = reinterpret_cast<float*>(slice.scratch);
    const int64_t rows =
        fold_rows(slice.in<float>(0), row, across().start(first), places - 1 + across().extent(), line);

    float* y = slice.out<float>(0) + (row * across().output + first) * channels_;
    float* folded = across().stride == 1 ? y : line + line_floats_;
    HWY_DYNAMIC_DISPATCH(fold_runs)(pool_ == Pool::kMax, line, columns_, folded, places * channels_);
    if (folded != y && channels_ == 1 && across().stride == 2) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) y[pixel] = folded[2 * pixel];  // This vectorises.
    } else if (folded != y) {
      constexpr int64_t kWidth = sizeof(float);
      copy_grid(reinterpret_cast<std::byte*>(y), channels_ * kWidth, reinterpret_cast<std::byte*>(folded),
                {across().stride * channels_ * kWidth, kWidth}, pixels, channels_, kWidth);
    }
    if (pool_ != Pool::kMax) divide(y, first, pixels, rows);
  }

 private:
  const WindowAxis& across() const { return window_.axes[2]; }

  // How many taps of an output along `axis` a mean counts.
  int64_t counted(const WindowAxis& axis, int64_t position) const {
    if (pool_ == Pool::kMeanWithPadding) return axis.taps_before(position, axis.input + axis.pad_end);
    return axis.taps_before(position, axis.input) - axis.taps_before(position, 0);
  }

  // Folds the input rows of an output row into `pixels` of `line`, from the input's pixel `left` on, with
  // padding that changes no result. Returns how many rows a mean counts.
  int64_t fold_rows(const float* x, int64_t row, int64_t left, int64_t pixels, float* line) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t y = row % height.output;
    const int64_t image = depth.output == 1 ? row / height.output : row / height.output / depth.output;
    const int64_t z = row / height.output - image * depth.output;
    std::array<int64_t, kMostRuns> offsets;
    size_t count = 0;
    const int64_t top = height.taps_before(y, 0);
    const int64_t bottom = height.taps_before(y, height.input);
    for (int64_t layer = depth.taps_before(z, 0); layer < depth.taps_before(z, depth.input); ++layer) {
      const int64_t plane = image * depth.input + depth.start(z) + layer * depth.dilation;
      for (int64_t tap = top; tap < bottom; ++tap)
        offsets[count++] =
            (plane * height.input + height.start(y) + tap * height.dilation) * width.input * channels_;
    }
    const int64_t begin = std::clamp<int64_t>(-left, 0, pixels);
    const int64_t end = count == 0 ? begin : std::clamp(width.input - left, begin, pixels);
    const float neutral = pool_ == Pool::kMax ? -INFINITY : 0;
    std::fill(line, line + begin * channels_, neutral);
    std::fill(line + end * channels_, line + pixels * channels_, neutral);
    if (begin < end) {
      HWY_DYNAMIC_DISPATCH(fold_runs)
      (pool_ == Pool::kMax, x + (left + begin) * channels_, {offsets.data(), count}, line + begin * channels_,
       (end - begin) * channels_);
    }
    return counted(depth, z) * counted(height, y);
  }

  void divide(float* y, int64_t first, int64_t pixels, int64_t rows) const {
    const WindowAxis& axis = across();
    // The outputs before this one end inside the input.
    const int64_t inside =
        axis.input < axis.extent() ? 0 : (axis.input + axis.pad_begin - axis.extent()) / axis.stride + 1;
    for (int64_t pixel = first, stop = first + pixels; pixel < stop;) {
      const int64_t alike = axis.start(pixel) >= 0 && pixel < inside ? std::min(inside, stop) - pixel : 1;
      const auto divisor = static_cast<float>(rows * counted(axis, pixel));
      for (float& sum : std::span(y + (pixel - first) * channels_, alike * channels_)) sum /= divisor;
      pixel += alike;
    }
  }

  Window window_;
  int64_t channels_;
  Pool pool_;
  int64_t piece_pixels_;
  int64_t pieces_per_row_;
  int64_t line_floats_;
  std::vector<int64_t> columns_;  // Where in a line each tap is.
};

constexpr int64_t kPixelsPerRun = 64;

void pool_image(const float* x, float* y, int64_t pixels, int64_t channels, bool is_max) {
  const int64_t run = kPixelsPerRun * channels;
  std::array<int64_t, kMostRuns> offsets;
  for (int64_t index = 0; index < kMostRuns; ++index) offsets[index] = index * run;
  std::array<double, kFewChannels> totals;
  totals.fill(is_max ? -INFINITY : 0);
  const auto add_pixels = [&](const float* from, int64_t count) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      double total = totals[channel];
      for (int64_t at = channel; at < count * channels; at += channels)
        total = is_max ? larger<double>(total, from[at]) : total + from[at];
      totals[channel] = total;
    }
  };
  std::array<float, kPixelsPerRun * kFewChannels> line;
  const int64_t runs = pixels / kPixelsPerRun;
  for (int64_t done = 0; done < runs; done += kMostRuns) {
    HWY_DYNAMIC_DISPATCH(fold_runs)
    (is_max, x + done * run, std::span(offsets).first(std::min(kMostRuns, runs - done)), line.data(), run);
    add_pixels(line.data(), kPixelsPerRun);
    stop_point();
  }
  add_pixels(x + runs * run, pixels % kPixelsPerRun);
  for (int64_t channel = 0; channel < channels; ++channel)
    y[channel] = static_cast<float>(totals[channel] / static_cast<double>(is_max ? 1 : pixels));
}

// For one channel, where each row of a window is a long run of floats.
Kernel long_window_kernel(const Window& window, int64_t outputs, Pool pool) {
  const DirectFolds folds =
      direct_folds(pool == Pool::kMax ? Join::kMax : Join::kSum, DType::kFloat32).value();
  return over_range(
      outputs, 4 * kElementsPerSlice / window.taps(), [=](const Slice& slice, int64_t begin, int64_t end) {
        Patch patch(window, begin);
        for (int64_t output = begin; output < end; ++output, patch.advance()) {
          double total = pool == Pool::kMax ? -HUGE_VAL : 0;
          patch.for_each_row([&](int64_t pixel, int64_t, int64_t taps) {
            folds.each_row({slice.in<std::byte>(0) + pixel * sizeof(float), 1, taps, 0, false}, &total);
            stop_point(taps);
          });
          if (pool != Pool::kMax)
            total /= static_cast<double>(pool == Pool::kMean ? patch.taps() : patch.padded_taps());
          slice.out<float>(0)[output] = static_cast<float>(total);
        }
      });
}

}  // namespace

std::optional<Kernel> separable_pool_kernel(const Binding& binding, const Window& window, Pool pool) {
  const int64_t channels = binding.output(0).shape[1];
  const auto& [depth, height, width] = window.axes;
  // With many channels, only windows that overlap have work to share.
  const bool pays =
      channels < kFewChannels || (pool == Pool::kMax && width.stride == 1 && width.output >= width.kernel);
  const bool fits = depth.kernel * height.kernel <= kMostRuns && width.extent() <= kMostRuns &&
                    width.stride <= 2 * width.extent() &&
                    width.extent() * width.stride * channels <= 4 * kLineFloats;
  if (!pays || window.input_pixels() == 0) return std::nullopt;
  const bool has_long_rows =
      channels == 1 && width.dilation == 1 && width.kernel >= 16 && width.kernel <= kWorkPerStopCheck;
  if (has_long_rows && (!fits || width.stride >= 16))
    return long_window_kernel(window, binding.output(0).size(), pool);
  if (!fits) return std::nullopt;
  return SeparablePool(window, channels, pool).kernel(binding.output(0).size());
}

std::optional<Kernel> narrow_global_pool_kernel(const Binding& binding, int64_t pixels, Pool pool) {
  const int64_t channels = binding.output(0).shape[1];
  if (channels >= kFewChannels || pixels < 4 * kPixelsPerRun) return std::nullopt;
  return over_indices(binding.output(0).shape[0], 4 * kElementsPerSlice / (pixels * channels),
                      [=](const Slice& slice, int64_t image) {
                        pool_image(slice.in<float>(0) + image * pixels * channels,
                                   slice.out<float>(0) + image * channels, pixels, channels,
                                   pool == Pool::kMax);
                      });
}

}  // namespace cuelight::cpu
#endif
