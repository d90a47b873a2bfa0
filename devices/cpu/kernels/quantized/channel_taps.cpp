#include "cuelight/devices/cpu/kernels/quantized/channel_taps.h"

#include <cstring>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/quantized/channel_taps.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/byte_dots-inl.h"
#include "cuelight/devices/cpu/kernels/matrix/panels-inl.h"
#include "cuelight/devices/cpu/kernels/quantized/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kWidestChunk = 4 * kLanes;
constexpr int kLeastDotsWidth = 16;
constexpr int narrower(int width) { return width > kLeastDotsWidth ? width / 2 : width / 4; }
// They share the loads of the weights, and take four registers each.
constexpr int kPixelsAtOnce = kHas32Registers ? 4 : 2;

// Both factors fit 16 bits. x86 multiplies those twice as fast, where the upper half of one is 0.
template <class Ints>
HWY_INLINE hn::Vec<Ints> short_product(Ints ints, hn::Vec<Ints> x, hn::Vec<Ints> weights) {
  if constexpr (HWY_ARCH_X86 && hn::MaxLanes(Ints()) >= 4) {
    const hn::Repartition<int16_t, Ints> shorts;
    auto unused = hn::Zero(ints);
    return hn::ReorderWidenMulAccumulate(ints, hn::BitCast(shorts, x), hn::BitCast(shorts, weights),
                                         hn::Zero(ints), unused);
  } else {
    return hn::Mul(x, weights);
  }
}

template <int kWidth>
struct Chunk {
  static constexpr int kPlanes = std::min(kWidth, 4);
  static constexpr int kWords = kWidth / kPlanes;
  using Ints = hn::CappedTag<int32_t, kWords>;
  using Vector = hn::Vec<Ints>;

  static HWY_INLINE Vector load_bytes(const uint8_t* from) {
    if constexpr (kWords > 1) {
      return hn::BitCast(Ints(), hn::LoadU(hn::Repartition<uint8_t, Ints>(), from));
    } else {
      int32_t word = 0;
      std::memcpy(&word, from, kWidth);
      return hn::Set(Ints(), word);
    }
  }
};

template <int kWidth, bool kUsesDots, int kPixels>
HWY_INLINE void sum_chunk(std::span<const ChannelTap> taps, const ChannelTerms& terms, int64_t padded,
                          int64_t place, int64_t pixel, std::byte* to) {
  using Own = Chunk<kWidth>;
  const typename Own::Ints ints;
  const int64_t channels = terms.chunks.channels;
  const int64_t channel = std::min(place, channels - kWidth);
  const auto signs = hn::Set(ints, static_cast<int32_t>(0x01010101U * terms.x_range.sign_bit()));
  typename Own::Vector sums[kPixels][Own::kPlanes];
  CUELIGHT_UNROLLED(p, kPixels) CUELIGHT_UNROLLED(plane, Own::kPlanes) {
    sums[p][plane] = hn::LoadU(ints, terms.first_sums + place + plane * Own::kWords);
  }
  const int32_t* weights = terms.weights + place;
  for (const ChannelTap& tap : taps) {
    const uint8_t* const first = tap.x + pixel * tap.stride + channel;
    CUELIGHT_UNROLLED(p, kPixels) {
      const auto x = hn::Xor(Own::load_bytes(first + p * tap.stride), signs);
      CUELIGHT_UNROLLED(plane, Own::kPlanes) {
        const auto weight = hn::LoadU(ints, weights + plane * Own::kWords);
        if constexpr (kUsesDots) {
          add_byte_dots(x, weight, sums[p][plane]);
        } else {
          const auto byte = hn::And(hn::ShiftRightSame(x, 8 * plane), hn::Set(ints, 0xff));
          sums[p][plane] = hn::Add(sums[p][plane], short_product(ints, byte, weight));
        }
      }
    }
    weights += padded;
  }
  const hn::RebindToFloat<typename Own::Ints> floats;
  const int64_t first = pixel * channels + channel;
  if (terms.factors) {
    CUELIGHT_UNROLLED(p, kPixels) {
      hn::Vec<decltype(floats)> values[Own::kPlanes];
      CUELIGHT_UNROLLED(plane, Own::kPlanes) {
        const int64_t own = place + plane * Own::kWords;
        values[plane] =
            hn::MulAdd(hn::ConvertTo(floats, sums[p][plane]), hn::LoadU(floats, terms.factors + own),
                       hn::LoadU(floats, terms.addends + own));
      }
      store_rounded_in_turn(floats, values, terms.y_zero, terms.y_range,
                            reinterpret_cast<uint8_t*>(to) + first + p * channels);
    }
    return;
  }
  CUELIGHT_UNROLLED(p, kPixels) {
    int32_t* const own = reinterpret_cast<int32_t*>(to) + first + p * channels;
    if constexpr (Own::kPlanes == 4) {
      hn::StoreInterleaved4(sums[p][0], sums[p][1], sums[p][2], sums[p][3], ints, own);
    } else {
      *own = hn::GetLane(sums[p][0]);
    }
  }
}

template <int kWidth, bool kUsesDots>
void sum_pixels(std::span<const ChannelTap> taps, const ChannelTerms terms, int64_t pixels, std::byte* to) {
  const int64_t padded = round_up(terms.chunks.channels, kWidth);
  int64_t pixel = 0;
  // Where most of it is new, the last group overlaps the one before.
  for (; pixels >= kPixelsAtOnce && pixel < pixels - 1; pixel += kPixelsAtOnce) {
    for (int64_t place = 0; place < padded; place += kWidth)
      sum_chunk<kWidth, kUsesDots, kPixelsAtOnce>(taps, terms, padded, place,
                                                  std::min(pixel, pixels - kPixelsAtOnce), to);
  }
  for (; pixel < pixels; ++pixel) {
    for (int64_t place = 0; place < padded; place += kWidth)
      sum_chunk<kWidth, kUsesDots, 1>(taps, terms, padded, place, pixel, to);
  }
}

template <int kWidth = kWidestChunk>
void sum_at_width(std::span<const ChannelTap> taps, const ChannelTerms& terms, int64_t pixels,
                  std::byte* to) {
  if constexpr (kWidth > 1) {
    if (terms.chunks.width < kWidth) return sum_at_width<narrower(kWidth)>(taps, terms, pixels, to);
  }
  if constexpr (kMayHaveByteDots && kWidth >= kLeastDotsWidth) {
    if (terms.chunks.uses_dots) return sum_pixels<kWidth, true>(taps, terms, pixels, to);
  }
  sum_pixels<kWidth, false>(taps, terms, pixels, to);
}

void sum_taps(std::span<const ChannelTap> taps, const ChannelTerms& terms, int64_t pixels, std::byte* to) {
  sum_at_width(taps, terms, pixels, to);
}

ChannelChunks choose_chunks(int64_t channels, bool weights_fit_int8) {
  int width = kWidestChunk;
  while (width > channels) width = narrower(width);
  const bool uses_dots = weights_fit_int8 && width >= kLeastDotsWidth && has_byte_dots();
  return {channels, width, uses_dots, uses_dots ? kByteDotShift : 0};
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(choose_chunks);
HWY_EXPORT(sum_taps);

ChannelChunks channel_chunks(int64_t channels, bool weights_fit_int8) {
  return HWY_DYNAMIC_DISPATCH(choose_chunks)(channels, weights_fit_int8);
}

void sum_channel_taps(std::span<const ChannelTap> taps, const ChannelTerms& terms, int64_t pixels,
                      std::byte* to) {
  HWY_DYNAMIC_DISPATCH(sum_taps)(taps, terms, pixels, to);
}

}  // namespace cuelight::cpu
#endif
