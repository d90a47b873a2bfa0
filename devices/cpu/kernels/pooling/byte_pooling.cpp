#include "cuelight/devices/cpu/kernels/pooling/byte_pooling.h"

#include "cuelight/devices/cpu/kernels/pooling/pooling.h"
#include "cuelight/devices/cpu/kernels/quantized/scale_inputs.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kPooledChannels = 256;  // At a time.
constexpr int64_t kBytesInRegisters = 64;
constexpr float kUnscaled = 1;

// Some channels of one output pixel.
struct PooledBytes {
  const Patch& patch;
  const uint8_t* x;  // Null if it is empty.
  int64_t pixel, channels, first, count;
  uint8_t* y;

  // Starts each channel at 0, and replaces that by fold(it, byte) for each tap in order.
  template <class Sum, class Fold>
  std::array<Sum, kPooledChannels> fold_taps(Fold fold) const {
    std::array<Sum, kPooledChannels> sums;
    const int64_t length = count;
    std::fill_n(sums.begin(), length, Sum{0});
    for_each_pixel(patch, [&](int64_t source) {
      const uint8_t* from = x + source * channels + first;
      for (int64_t n = 0; n < length; ++n) sums[n] = fold(sums[n], from[n]);
    });
    return sums;
  }

  // By pieces whose maxima stay in registers. The last may overlap.
  void take_largest(uint8_t sign) const {
    for (int64_t next = 0; next < count; next += kBytesInRegisters) {
      const int64_t at = std::min(next, count - kBytesInRegisters);
      std::array<uint8_t, kBytesInRegisters> best{};
      for_each_pixel(patch, [&](int64_t source) {
        const uint8_t* from = x + source * channels + first + at;
        for (int64_t n = 0; n < kBytesInRegisters; ++n)
          best[n] = std::max(best[n], static_cast<uint8_t>(from[n] ^ sign));
      });
      for (uint8_t& byte : best) byte ^= sign;
      std::ranges::copy(best, y + at);
    }
  }

  // Of each byte ^ sign, for a window that is the whole image. Runs of pixels are summed in 16 bits, of which
  // a vector holds the most.
  std::array<int64_t, kPooledChannels> sum_taps(uint8_t sign) const {
    constexpr int64_t kRun = 256;
    constexpr int64_t kTogether = 4;
    const int64_t length = count;
    const int64_t step = channels;
    std::array<int64_t, kPooledChannels> totals;
    std::array<uint16_t, kPooledChannels> sums;
    std::fill_n(totals.begin(), length, 0);
    const auto add = [&](const uint8_t* from, auto taps) {
      for (int64_t n = 0; n < length; ++n) {
        uint16_t sum = sums[n];
        for (int64_t tap = 0; tap < taps; ++tap) sum += static_cast<uint8_t>(from[tap * step + n] ^ sign);
        sums[n] = sum;
      }
    };
    const int64_t taps = patch.taps();
    for (int64_t tap = 0; tap < taps;) {
      const uint8_t* from = x + pixel * taps * channels + first;
      const int64_t stop = std::min(taps, tap + kRun);
      std::fill_n(sums.begin(), length, 0);
      for (; tap + kTogether <= stop; tap += kTogether)
        add(from + tap * step, std::integral_constant<int64_t, kTogether>());
      for (; tap < stop; ++tap) add(from + tap * step, std::integral_constant<int64_t, 1>());
      for (int64_t n = 0; n < length; ++n) totals[n] += sums[n];
      if (tap < taps) stop_point(kRun * length);
    }
    return totals;
  }
};

// Calls body(slice, PooledBytes) for all of the output.
template <class Body>
Kernel over_pooled_bytes(const Binding& binding, const Window& window, int64_t channels, Body body) {
  const int64_t pixels = binding.output(0).size() / channels;
  const int64_t blocks = ceil_div(channels, kPooledChannels);
  const int64_t run =
      std::max<int64_t>(kBytesPerSlice / std::min(channels, kPooledChannels) / window.taps(), 1);
  return {.slices = ceil_div(pixels, run) * blocks, .run = [=](const Slice& slice) {
            const int64_t first = slice.index % blocks * kPooledChannels;
            const int64_t begin = slice.index / blocks * run;
            Patch patch(window, begin);
            for (int64_t pixel = begin; pixel < std::min(pixels, begin + run); ++pixel, patch.advance()) {
              body(slice, PooledBytes{patch, slice.in<uint8_t>(0), pixel, channels, first,
                                      std::min(kPooledChannels, channels - first),
                                      slice.out<uint8_t>(0) + pixel * channels + first});
            }
          }};
}

}  // namespace

Kernel byte_max_pool_kernel(const Binding& binding, const Window& window, int64_t channels) {
  const auto sign = static_cast<uint8_t>(range_of(binding.input(0).dtype).sign_bit());
  return over_pooled_bytes(binding, window, channels, [sign](const Slice&, const PooledBytes& part) {
    if (part.count >= kBytesInRegisters) return part.take_largest(sign);
    const auto best = part.fold_taps<uint8_t>(
        [sign](uint8_t before, uint8_t byte) { return std::max(before, static_cast<uint8_t>(byte ^ sign)); });
    std::transform(best.begin(), best.begin() + part.count, part.y,
                   [sign](uint8_t value) { return static_cast<uint8_t>(value ^ sign); });
  });
}

// As ONNX Runtime does, it sums integers where the window is the whole image, and floats otherwise.
Kernel quantized_mean_pool_kernel(const Binding& binding, const Window& window, int64_t channels) {
  const IntegerRange range = range_of(binding.input(0).dtype);
  const bool counts_padding = binding.attributes().integer("count_include_pad", 0) != 0;
  const bool is_global = std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel >= axis.input && axis.kernel <= std::max<int64_t>(axis.input, 1) &&
           axis.pad_begin == 0 && axis.pad_end == 0;
  });
  const ScaleInputs x_scale(binding, 1);
  const ScaleInputs y_scale(binding, 3);
  const auto whole = static_cast<float>(window.taps());
  return over_pooled_bytes(binding, window, channels, [=](const Slice& slice, const PooledBytes& part) {
    const Quantization x = x_scale.read(slice);
    const Quantization y = y_scale.read(slice);
    if (is_global) {
      const float factor = x.scale / (y.scale * whole);
      const int64_t excess = part.patch.taps() * (x.zero + range.sign_bit());
      const auto sums = part.sum_taps(static_cast<uint8_t>(range.sign_bit()));
      std::array<float, kPooledChannels> means;
      for (int64_t n = 0; n < part.count; ++n) means[n] = static_cast<float>(sums[n] - excess) * factor;
      const auto zero = static_cast<uint8_t>(y.zero);
      quantize_bytes(means.data(), {&kUnscaled, &zero, false, range}, part.count, part.y);
      return;
    }
    auto sums = part.fold_taps<float>([=](float sum, uint8_t byte) {
      return sum + static_cast<float>(range.value_of(byte) - x.zero) * x.scale;
    });
    const float divisor = counts_padding ? whole : static_cast<float>(part.patch.taps());
    for (int64_t n = 0; n < part.count; ++n)
      sums[n] = sums[n] / divisor / y.scale + static_cast<float>(y.zero);
    quantize_bytes(sums.data(), {&kUnscaled, nullptr, false, range}, part.count, part.y);
  });
}

}  // namespace cuelight::cpu
