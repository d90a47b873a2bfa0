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

void Stencil::place_anywhere(double coordinate, int64_t size, const GridSampling& sampling) {
  using enum GridSampling::Filter;
  constexpr double kCubicA = -0.75;
  constexpr double kFarthest = 0x1p52;  // Past any image, and still a whole number that converts.
  std::array<Share, 4> along;
  size_t taps = 0;
  if (std::isnan(coordinate) ||
      (std::isinf(coordinate) && sampling.padding == GridSampling::Padding::kReflection)) {
    along[taps++] = {0, NAN};
  } else if (sampling.filter == kNearest) {
    const double nearest = std::rint(std::clamp(coordinate, -kFarthest, kFarthest));
    along[0] = {padded_pixel(static_cast<int64_t>(nearest), size, sampling), 1};
    taps = along[0].pixel >= 0 ? 1 : 0;
  } else {
    coordinate = std::clamp(coordinate, -kFarthest, kFarthest);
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
  taps == along.size() ? spread(along, size) : spread(std::span(along).first(taps), size);
}

}  // namespace cuelight::cpu
