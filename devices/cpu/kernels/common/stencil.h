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
  void place(double coordinate, int64_t size, const GridSampling& sampling);

  std::span<const Share> shares() const { return {shares_.data(), count_}; }

  // Writes `count` channels of the mix, of pixels that are `channels` apart.
  template <class T, class Sum>
  void mix(const T* x, int64_t channels, int64_t count, Sum* __restrict to) const {
    std::fill_n(to, count, 0);
    for (const Share& share : shares()) {
      const auto weight = static_cast<Sum>(share.weight);
      const T* from = x + share.pixel * channels;
      for (int64_t channel = 0; channel < count; ++channel)
        to[channel] += weight * static_cast<Sum>(from[channel]);
    }
  }

 private:
  std::array<Share, 4 * 4 * 4> shares_;  // Of the cubic filter, on each axis.
  size_t count_ = 1;
};

// Keys' cubic, in factors that are exactly 0 at whole distances.
inline double cubic_weight(double a, double distance) {
  if (distance < 1) return (distance - 1) * ((a + 2) * distance * distance - distance - 1);
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace cuelight::cpu
