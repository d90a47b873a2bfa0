#pragma once

#include <span>

#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"
#include "cuelight/runtime/support/round_up.h"

// The sums of a depthwise convolution of bytes, for pixels whose channels are side by side.

namespace cuelight::cpu {

// Channels are taken in chunks, of which the last may overlap the one before. A chunk is loaded as 32-bit
// words and never shuffled, so its terms are in planes: first those for each word's first byte, and so on.
struct ChannelChunks {
  int64_t channels = 0, width = 0;
  bool uses_dots = false;
  int32_t x_shift = 0;  // What the kernel takes off each x, once it has made it unsigned.

  int64_t padded_channels() const { return round_up(channels, width); }
  // Calls visit(place, channel) for each of those.
  template <class Visit>
  void for_each_place(Visit visit) const {
    const int64_t planes = std::min<int64_t>(width, 4);
    for (int64_t place = 0; place < channels;) {
      const int64_t first = std::min(place, channels - width);
      for (int64_t plane = 0; plane < planes; ++plane) {
        for (int64_t channel = first + plane; channel < first + width; channel += planes)
          visit(place++, channel);
      }
    }
  }
  // A weight, less its zero point, as the kernel wants it at this place.
  int32_t encode(int32_t weight, int64_t place) const {
    return uses_dots ? static_cast<int32_t>((weight & 0xffU) << (place % width / (width / 4) * 8)) : weight;
  }
};
ChannelChunks channel_chunks(int64_t channels, bool weights_fit_int8);

struct ChannelTap {
  const uint8_t* x;  // For the first pixel.
  int64_t stride;    // To the next.
};

struct ChannelTerms {
  ChannelChunks chunks;
  IntegerRange x_range;
  const int32_t* weights;  // The padded channels, for one tap after another.
  const int32_t* first_sums;
  // As for requantize_sums(). Without factors, the sums are written as they are.
  const float *factors, *addends;
  int32_t y_zero;
  IntegerRange y_range;
};

void sum_channel_taps(std::span<const ChannelTap> taps, const ChannelTerms& terms, int64_t pixels,
                      std::byte* to);

}  // namespace cuelight::cpu
