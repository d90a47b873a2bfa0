#include "cuelight/devices/cpu/kernels/common/stencil.h"

namespace cuelight::cpu {
namespace {

// The pixel that stands at any whole coordinate, or -1 for a zero.
int64_t padded_pixel(int64_t index, int64_t size, const GridSampling& sampling) {
  if (index >= 0 && index < size) return index;
  if (sampling.padding == GridSampling::Padding::kZeros) return -1;
  if (sampling.padding == GridSampling::Padding::kBorder || size == 1) return index < 0 ? 0 : size - 1;
  // The mirrors stand at the centres of the outer pixels, or at their edges.
  const int64_t period = 2 * (sampling.aligns_corners ? size - 1 : size);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase - (sampling.aligns_corners ? 0 : 1);
}

}  // namespace

void Stencil::place(double coordinate, int64_t size, const GridSampling& sampling) {
  using enum GridSampling::Filter;
  constexpr double kCubicA = -0.75;
  constexpr double kFarthest = 0x1p52;  // Past any image, and still a whole number that converts.
  // The usual case, between two pixels, needs none of the checks below.
  if (sampling.filter == kLinear && coordinate > 0 && coordinate < static_cast<double>(size - 1)) {
    const auto below = static_cast<int64_t>(coordinate);
    const double lower = 1 - (coordinate - static_cast<double>(below));
    const double upper = 1 - (static_cast<double>(below + 1) - coordinate);
    if (lower != 0 && upper != 0) {
      for (size_t old = count_; old-- > 0;) {
        const Share share = shares_[old];
        shares_[2 * old] = {share.pixel * size + below, share.weight * lower};
        shares_[2 * old + 1] = {share.pixel * size + below + 1, share.weight * upper};
      }
      count_ *= 2;
      return;
    }
  }
  std::array<Share, 4> along{};
  size_t taps = 0;
  if (std::isnan(coordinate) ||
      (std::isinf(coordinate) && sampling.padding == GridSampling::Padding::kReflection)) {
    along[taps++] = {0, NAN};
  } else {
    coordinate = std::clamp(coordinate, -kFarthest, kFarthest);
    if (sampling.filter == kNearest) coordinate = std::rint(coordinate);
    const auto below = static_cast<int64_t>(std::floor(coordinate));
    const int64_t reach = sampling.filter == kCubic ? 2 : 1;
    for (int64_t index = below + 1 - reach; index <= below + reach; ++index) {
      const double distance = std::abs(static_cast<double>(index) - coordinate);
      const double weight = sampling.filter == kCubic ? cubic_weight(kCubicA, distance) : 1 - distance;
      const int64_t pixel = padded_pixel(index, size, sampling);
      // A weight of 0 would still spread an infinity as NaN.
      if (pixel >= 0 && weight != 0) along[taps++] = {pixel, weight};
    }
  }
  // From the back, so that each share is read before it is overwritten.
  for (size_t old = count_; old-- > 0;) {
    const Share share = shares_[old];
    for (size_t tap = 0; tap < taps; ++tap) {
      shares_[old * taps + tap] = {share.pixel * size + along[tap].pixel, share.weight * along[tap].weight};
    }
  }
  count_ *= taps;
}

}  // namespace cuelight::cpu
