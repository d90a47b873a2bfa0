#include "cuelight/devices/cpu/kernels/image/resize_lines.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/image/resize_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

template <class Sum>
void add_weighted(const Sum* __restrict row, Sum weight, Sum* __restrict line, int64_t count, bool is_first) {
  if (is_first) {
    for (int64_t at = 0; at < count; ++at) line[at] = weight * row[at];
  } else {
    for (int64_t at = 0; at < count; ++at) line[at] += weight * row[at];
  }
}

template <class Sum>
HWY_INLINE Sum weight_of(const Tap& tap) {
  return std::is_same_v<Sum, float> ? tap.weight : static_cast<Sum>(tap.exact_weight);
}

template <int64_t kChannels, class Sum>
void mix_few_channels(const Sum* __restrict line, const TapTable& shared, Sum* __restrict to, int64_t count) {
  const TapTable table = shared;
  for (int64_t pixel = 0; pixel < count; ++pixel, to += kChannels) {
    const std::span<const Tap> taps = table[pixel];
    std::array<Sum, kChannels> sums{};
    const auto add = [&](const Tap& tap) HWY_ATTR {
      for (int64_t at = 0; at < kChannels; ++at)
        sums[at] += weight_of<Sum>(tap) * line[tap.index * kChannels + at];
    };
    if (taps.size() == 2) [[likely]] {
      add(taps[0]);
      add(taps[1]);
    } else {
      for (const Tap& tap : taps) {
        add(tap);
        asm("");  // A vectorised loop over so few taps takes longer.
      }
    }
    std::ranges::copy(sums, to);
  }
}

template <class Sum>
void mix_pixels(const Sum* line, const TapTable& table, Sum* to, int64_t count, int64_t channels) {
  if (channels == 1) return mix_few_channels<1>(line, table, to, count);
  if (channels == 2) return mix_few_channels<2>(line, table, to, count);
  if (channels == 3) return mix_few_channels<3>(line, table, to, count);
  if (channels == 4) return mix_few_channels<4>(line, table, to, count);
  for (int64_t pixel = 0; pixel < count; ++pixel, to += channels) {
    const std::span<const Tap> taps = table[pixel];
    if (taps.empty()) std::fill_n(to, channels, 0);
    for (const Tap& tap : taps)
      add_weighted(line + tap.index * channels, weight_of<Sum>(tap), to, channels, &tap == taps.data());
  }
}

template <class Sum>
void round_line(Sum* line, int64_t count, Sum low, Sum high) {
  for (int64_t at = 0; at < count; ++at) {
    const Sum above = line[at] < low ? low : line[at];
    line[at] = above > high ? high : above;
  }
  for (int64_t at = 0; at < count; ++at) line[at] = std::rint(line[at]);
}

LineFunctions<float> float_lines() { return {add_weighted<float>, mix_pixels<float>, nullptr}; }
LineFunctions<double> double_lines() {
  return {add_weighted<double>, mix_pixels<double>, round_line<double>};
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(float_lines);
HWY_EXPORT(double_lines);

template <>
LineFunctions<float> line_functions() {
  return HWY_DYNAMIC_DISPATCH(float_lines)();
}
template <>
LineFunctions<double> line_functions() {
  return HWY_DYNAMIC_DISPATCH(double_lines)();
}

}  // namespace cuelight::cpu
#endif
