#pragma once

#include <array>
#include <span>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/runtime/ops/image/grid_sample.h"

namespace cuelight::cpu {

// The pixels that the value at a point between them is mixed from.
class Stencil {
 public:
  struct Share {
    int64_t pixel;  // Counted through the batch.
    double weight;
  };

  explicit Stencil(int64_t image) { shares_[0] = {image, 1}; }

  // Places the point on the next axis, whose `size` pixels are at the whole coordinates from 0 on. At most
  // Window::kAxes times. A coordinate that is NaN makes the weights NaN.
  [[gnu::always_inline]] void place(double coordinate, int64_t size, const GridSampling& sampling) {
    // The usual case, between two pixels, needs no padding.
    const bool is_inside = coordinate > 0 && coordinate < static_cast<double>(size - 1);
    if (is_inside && sampling.filter == GridSampling::Filter::kNearest)
      return spread(std::array{Share{static_cast<int64_t>(std::rint(coordinate)), 1}}, size);
    if (is_inside && sampling.filter == GridSampling::Filter::kLinear) {
      const auto below = static_cast<int64_t>(coordinate);
      const double lower = 1 - (coordinate - static_cast<double>(below));
      const double upper = 1 - (static_cast<double>(below + 1) - coordinate);
      if (lower != 0 && upper != 0)
        return spread(std::array{Share{below, lower}, Share{below + 1, upper}}, size);
    }
    place_anywhere(coordinate, size, sampling);
  }

  std::span<const Share> shares() const { return {shares_.data(), count_}; }

  // Writes `count` channels of the mix, of pixels that are `channels` apart.
  template <class T, class Sum>
  void mix(const T* x, int64_t channels, int64_t count, Sum* __restrict to) const {
    constexpr int64_t kFewChannels = 8;  // Their sums are better kept in a register than in vectors.
    if (count < kFewChannels) {
      for (int64_t channel = 0; channel < count; ++channel) {
        Sum sum = 0;
        for (const Share& share : shares()) {
          sum += static_cast<Sum>(share.weight) * static_cast<Sum>(x[share.pixel * channels + channel]);
          asm("");  // A vectorised loop over so few shares takes longer.
        }
        to[channel] = sum;
      }
      return;
    }
    std::fill_n(to, count, 0);
    for (const Share& share : shares()) {
      const auto weight = static_cast<Sum>(share.weight);
      const T* from = x + share.pixel * channels;
      for (int64_t channel = 0; channel < count; ++channel)
        to[channel] += weight * static_cast<Sum>(from[channel]);
    }
  }

 private:
  void place_anywhere(double coordinate, int64_t size, const GridSampling& sampling);

  // Splits each share into those `along` an axis of `size` pixels.
  template <class Shares>
  [[gnu::always_inline]] void spread(const Shares& along, int64_t size) {
    // From the back, so that each share is read before it is overwritten.
    for (size_t old = count_; old-- > 0;) {
      const Share share = shares_[old];
      for (size_t tap = 0; tap < along.size(); ++tap)
        shares_[old * along.size() + tap] = {share.pixel * size + along[tap].pixel,
                                             share.weight * along[tap].weight};
    }
    count_ *= along.size();
  }

  std::array<Share, 4 * 4 * 4> shares_;  // Of the cubic filter, on each axis.
  size_t count_ = 1;
};

// Keys' cubic, in factors that are exactly 0 at whole distances.
inline double cubic_weight(double a, double distance) {
  if (distance < 1) return (distance - 1) * ((a + 2) * distance * distance - distance - 1);
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace cuelight::cpu
