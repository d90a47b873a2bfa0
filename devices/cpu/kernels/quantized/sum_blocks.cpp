#include "cuelight/devices/cpu/kernels/quantized/sum_blocks.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/quantized/sum_blocks.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/quantized/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Calls finish(tag, row, column, elements, factors, addends) for each vector. It goes down the columns, whose
// terms then stay in registers.
template <class Finish>
HWY_INLINE void over_sums(const SumBlock block, const float* factors, const Finish finish) {
  over_lanes(block.columns, [=]<class Tag>(Tag tag, int64_t column) CUELIGHT_INLINE_LAMBDA {
    const hn::RebindToSigned<Tag> ints;
    const auto bias = block.bias ? hn::LoadU(ints, block.bias + column) : hn::Zero(ints);
    const auto zeros = block.zeros ? hn::LoadU(ints, block.zeros + column) : hn::Zero(ints);
    const auto factor = factors ? hn::LoadU(tag, factors + column) : hn::Zero(tag);
    const auto addend = block.addends ? hn::LoadU(tag, block.addends + column) : hn::Zero(tag);
    for (int64_t row = 0; row < block.rows; ++row) {
      auto sums = hn::Add(hn::LoadU(ints, block.sums.data + row * block.sums.stride + column), bias);
      if (block.zeros)
        sums = hn::Sub(sums, hn::Mul(zeros, hn::Set(ints, static_cast<int32_t>(block.row_sums[row]))));
      finish(tag, row, column, sums, factor, addend);
    }
  });
}

void write_block(const SumBlock& block, Rows<int32_t> to) {
  over_sums(block, nullptr,
            [=]<class Tag>(Tag, int64_t row, int64_t column, auto sums, auto, auto) CUELIGHT_INLINE_LAMBDA {
              hn::StoreU(sums, hn::RebindToSigned<Tag>(), to.data + row * to.stride + column);
            });
}

void scale_block(const SumBlock& block, const float* factors, Rows<float> to) {
  over_sums(block, factors,
            [=](auto tag, int64_t row, int64_t column, auto sums, auto factor, auto) CUELIGHT_INLINE_LAMBDA {
              hn::StoreU(hn::Mul(hn::ConvertTo(tag, sums), factor), tag, to.data + row * to.stride + column);
            });
}

void requantize_block(const SumBlock& block, const float* factors, int32_t zero, IntegerRange range,
                      Rows<uint8_t> to) {
  over_sums(block, factors,
            [=]<class Tag>(Tag tag, int64_t row, int64_t column, auto sums, auto factor, auto addend)
                CUELIGHT_INLINE_LAMBDA {
                  store_rounded(tag, hn::MulAdd(hn::ConvertTo(tag, sums), factor, addend),
                                hn::Set(hn::RebindToSigned<Tag>(), zero), range,
                                to.data + row * to.stride + column);
                });
}

// Both factors fit 16 bits. x86 multiplies those twice as fast, where the upper half of one is 0.
template <class Ints>
HWY_INLINE hn::Vec<Ints> short_product(Ints ints, hn::Vec<Ints> x, hn::Vec<Ints> weights) {
  if constexpr (HWY_ARCH_X86 && hn::MaxLanes(Ints()) >= 4) {
    const hn::Repartition<int16_t, Ints> shorts;
    auto unused = hn::Zero(ints);
    return hn::ReorderWidenMulAccumulate(ints, hn::BitCast(shorts, x),
                                         hn::BitCast(shorts, hn::And(weights, hn::Set(ints, 0xffff))),
                                         hn::Zero(ints), unused);
  } else {
    return hn::Mul(x, weights);
  }
}

template <class Byte, int kPixels, class Ints>
HWY_INLINE void sum_pixels(Ints ints, std::span<const ChannelTap> taps, int32_t zero, int64_t offset,
                           int64_t stride, int64_t channel, Rows<int32_t> to) {
  hn::Vec<Ints> sums[kPixels];
  auto weight_sum = hn::Zero(ints);
  for (auto& sum : sums) sum = hn::Zero(ints);
  for (const ChannelTap& tap : taps) {
    const auto weights = hn::LoadU(ints, tap.weights + channel);
    weight_sum = hn::Add(weight_sum, weights);
    const Byte* x = reinterpret_cast<const Byte*>(tap.x) + offset + channel;
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const auto values = hn::PromoteTo(ints, hn::LoadU(hn::Rebind<Byte, Ints>(), x + pixel * stride));
      sums[pixel] = hn::Add(sums[pixel], short_product(ints, values, weights));
    }
  }
  const auto excess = hn::Mul(weight_sum, hn::Set(ints, zero));
  for (int pixel = 0; pixel < kPixels; ++pixel)
    hn::StoreU(hn::Sub(sums[pixel], excess), ints, to.data + pixel * to.stride + channel);
}

template <class Byte>
void sum_taps_of(std::span<const ChannelTap> taps, int32_t zero, int64_t pixels, int64_t stride,
                 int64_t channels, Rows<int32_t> to) {
  constexpr int kAtOnce = 4;  // They share the loads of the weights.
  for (int64_t next = 0; next < pixels;) {
    const bool has_several = pixels >= kAtOnce;
    const int64_t pixel = has_several ? std::min(next, pixels - kAtOnce) : next;  // The last may overlap.
    over_lanes(channels, [=]<class Tag>(Tag, int64_t channel) CUELIGHT_INLINE_LAMBDA {
      const hn::RebindToSigned<Tag> ints;
      if (has_several) {
        sum_pixels<Byte, kAtOnce>(ints, taps, zero, pixel * stride, stride, channel, to.from(pixel, 0));
      } else {
        sum_pixels<Byte, 1>(ints, taps, zero, pixel * stride, stride, channel, to.from(pixel, 0));
      }
    });
    next += has_several ? kAtOnce : 1;
  }
}

void sum_taps(std::span<const ChannelTap> taps, IntegerRange range, int32_t zero, int64_t pixels,
              int64_t stride, int64_t channels, Rows<int32_t> to) {
  (range.low < 0 ? sum_taps_of<int8_t> : sum_taps_of<uint8_t>)(taps, zero, pixels, stride, channels, to);
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(write_block);
HWY_EXPORT(scale_block);
HWY_EXPORT(requantize_block);
HWY_EXPORT(sum_taps);

void write_sums(const SumBlock& block, Rows<int32_t> to) { HWY_DYNAMIC_DISPATCH(write_block)(block, to); }

void scale_sums(const SumBlock& block, const float* factors, Rows<float> to) {
  HWY_DYNAMIC_DISPATCH(scale_block)(block, factors, to);
}

void requantize_sums(const SumBlock& block, const float* factors, int32_t zero, IntegerRange range,
                     Rows<uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(requantize_block)(block, factors, zero, range, to);
}

void sum_channel_taps(std::span<const ChannelTap> taps, IntegerRange range, int32_t zero, int64_t pixels,
                      int64_t stride, int64_t channels, Rows<int32_t> to) {
  HWY_DYNAMIC_DISPATCH(sum_taps)(taps, range, zero, pixels, stride, channels, to);
}

}  // namespace cuelight::cpu
#endif
