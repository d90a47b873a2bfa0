#include "cuelight/devices/cpu/kernels/quantized/sum_blocks.h"

#include <cstring>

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

// Four vectors at a time, of which kWide are side by side. Returns the columns that it has done.
template <int kWide>
HWY_INLINE int64_t requantize_fours(const SumBlock block, int64_t column, const float* factors, int32_t zero,
                                    IntegerRange range, Rows<uint8_t> to) {
  constexpr int kHigh = 4 / kWide;
  constexpr int64_t kWidth = kWide * kLanes;
  const hn::RebindToSigned<FloatTag> ints;
  for (; column + kWidth <= block.columns && block.rows >= kHigh; column += kWidth) {
    hn::Vec<decltype(ints)> bias[kWide];
    Floats factor[kWide], addend[kWide];
    CUELIGHT_UNROLLED(v, kWide) {
      bias[v] = block.bias ? hn::LoadU(ints, block.bias + column + v * kLanes) : hn::Zero(ints);
      factor[v] = load(factors + column + v * kLanes);
      addend[v] = block.addends ? load(block.addends + column + v * kLanes) : splat(0);
    }
    for (int64_t next = 0; next < block.rows; next += kHigh) {
      const int64_t row = std::min(next, block.rows - kHigh);  // The last may overlap.
      Floats values[4];
      CUELIGHT_UNROLLED(r, kHigh) CUELIGHT_UNROLLED(v, kWide) {
        const auto sums =
            hn::LoadU(ints, block.sums.data + (row + r) * block.sums.stride + column + v * kLanes);
        values[r * kWide + v] =
            hn::MulAdd(hn::ConvertTo(kFloats, hn::Add(sums, bias[v])), factor[v], addend[v]);
      }
      uint8_t bytes[4 * kLanes];
      store_rounded(values, zero, range, bytes);
      CUELIGHT_UNROLLED(r, kHigh)
      std::memcpy(to.data + (row + r) * to.stride + column, bytes + r * kWidth, kWidth);
    }
  }
  return column;
}

void requantize_block(const SumBlock& block, const float* factors, int32_t zero, IntegerRange range,
                      Rows<uint8_t> to) {
  int64_t done = 0;
  if (!block.zeros) {
    done = requantize_fours<4>(block, done, factors, zero, range, to);
    done = requantize_fours<2>(block, done, factors, zero, range, to);
    done = requantize_fours<1>(block, done, factors, zero, range, to);
  }
  SumBlock rest = block.of_pass(block.rows, done, block.columns - done);
  rest.sums.data += done;
  to.data += done;
  over_sums(rest, factors + done,
            [=]<class Tag>(Tag tag, int64_t row, int64_t column, auto sums, auto factor, auto addend)
                CUELIGHT_INLINE_LAMBDA {
                  store_rounded(tag, hn::MulAdd(hn::ConvertTo(tag, sums), factor, addend),
                                hn::Set(hn::RebindToSigned<Tag>(), zero), range,
                                to.data + row * to.stride + column);
                });
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(write_block);
HWY_EXPORT(scale_block);
HWY_EXPORT(requantize_block);

void write_sums(const SumBlock& block, Rows<int32_t> to) { HWY_DYNAMIC_DISPATCH(write_block)(block, to); }

void scale_sums(const SumBlock& block, const float* factors, Rows<float> to) {
  HWY_DYNAMIC_DISPATCH(scale_block)(block, factors, to);
}

void requantize_sums(const SumBlock& block, const float* factors, int32_t zero, IntegerRange range,
                     Rows<uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(requantize_block)(block, factors, zero, range, to);
}

}  // namespace cuelight::cpu
#endif
