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

template <int kPixels, class Tag>
HWY_INLINE void sum_pixels(Tag tag, std::span<const ChannelTap> taps, IntegerRange range, int32_t zero,
                           int64_t offset, int64_t stride, int64_t channel, Rows<int32_t> to) {
  const hn::RebindToSigned<Tag> ints;
  hn::Vec<hn::RebindToSigned<Tag>> sums[kPixels];
  auto weight_sum = hn::Zero(ints);
  for (auto& sum : sums) sum = hn::Zero(ints);
  for (const ChannelTap& tap : taps) {
    const auto weights = hn::LoadU(ints, tap.weights + channel);
    weight_sum = hn::Add(weight_sum, weights);
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const auto x = load_as_unsigned(tag, tap.x + offset + pixel * stride + channel, range);
      sums[pixel] = hn::Add(sums[pixel], hn::Mul(x, weights));
    }
  }
  const auto excess = hn::Mul(weight_sum, hn::Set(ints, zero + range.sign_bit()));
  for (int pixel = 0; pixel < kPixels; ++pixel)
    hn::StoreU(hn::Sub(sums[pixel], excess), ints, to.data + pixel * to.stride + channel);
}

void sum_taps(std::span<const ChannelTap> taps, IntegerRange range, int32_t zero, int64_t pixels,
              int64_t stride, int64_t channels, Rows<int32_t> to) {
  constexpr int kAtOnce = 4;  // They share the loads of the weights.
  for (int64_t pixel = 0; pixel < pixels;) {
    const bool has_several = pixel + kAtOnce <= pixels;
    over_lanes(channels, [=](auto tag, int64_t channel) CUELIGHT_INLINE_LAMBDA {
      if (has_several) {
        sum_pixels<kAtOnce>(tag, taps, range, zero, pixel * stride, stride, channel, to.from(pixel, 0));
      } else {
        sum_pixels<1>(tag, taps, range, zero, pixel * stride, stride, channel, to.from(pixel, 0));
      }
    });
    pixel += has_several ? kAtOnce : 1;
  }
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
