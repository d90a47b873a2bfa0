#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"

#include <algorithm>
#include <cmath>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/stop.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/quantized/byte_runs.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/quantized/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

void quantize(const float* from, const RunScales& by, int64_t count, uint8_t* to) {
  const IntegerRange range = by.range;
  const float* scales = by.scales;
  const uint8_t* zeros = by.zeros;
  if (!by.each) {
    const float scale = scales[0];
    const int32_t zero = zeros ? range.value_of(zeros[0]) : 0;
    return store_rounded_run(count, zero, range, to, [=](auto tag, int64_t at) CUELIGHT_INLINE_LAMBDA {
      return hn::Div(hn::LoadU(tag, from + at), hn::Set(tag, scale));
    });
  }
  over_lanes(count, [=]<class Tag>(Tag tag, int64_t at) CUELIGHT_INLINE_LAMBDA {
    const hn::RebindToSigned<Tag> ints;
    const auto zero = zeros
                          ? hn::Sub(load_as_unsigned(tag, zeros + at, range), hn::Set(ints, range.sign_bit()))
                          : hn::Zero(ints);
    store_rounded(tag, hn::Div(hn::LoadU(tag, from + at), hn::LoadU(tag, scales + at)), zero, range, to + at);
  });
}

// The integers of a run from `at` on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_integers(Tag tag, const QuantizedRun& run, IntegerRange range, int64_t at) {
  if (run.repeats) return hn::Set(tag, static_cast<float>(range.value_of(run.bytes[0])));
  const auto sign = hn::Set(hn::RebindToSigned<Tag>(), range.sign_bit());
  return hn::ConvertTo(tag, hn::Sub(load_as_unsigned(tag, run.bytes + at, range), sign));
}

void add_runs(QuantizedRun a, QuantizedRun b, Quantization by, IntegerRange range, int64_t count,
              uint8_t* to) {
  const float a_ratio = a.by.scale / by.scale;
  const float b_ratio = b.by.scale / by.scale;
  const float offset = static_cast<float>(by.zero) - std::fma(a_ratio, static_cast<float>(a.by.zero),
                                                              b_ratio * static_cast<float>(b.by.zero));
  const auto add_loaded = [=](const auto integers_of) CUELIGHT_INLINE_LAMBDA {
    store_rounded_run(count, 0, range, to, [=](auto tag, int64_t at) CUELIGHT_INLINE_LAMBDA {
      const auto part = hn::MulAdd(integers_of(tag, b, at), hn::Set(tag, b_ratio), hn::Set(tag, offset));
      return hn::MulAdd(integers_of(tag, a, at), hn::Set(tag, a_ratio), part);
    });
  };
  const auto add_as = [=]<class Byte>(Byte) CUELIGHT_INLINE_LAMBDA {
    add_loaded([]<class Tag>(Tag tag, const QuantizedRun& run, int64_t at) CUELIGHT_INLINE_LAMBDA {
      const auto bytes = hn::LoadU(hn::Rebind<Byte, Tag>(), reinterpret_cast<const Byte*>(run.bytes) + at);
      return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), bytes));
    });
  };
  if (!a.repeats && !b.repeats) return range.low < 0 ? add_as(int8_t{}) : add_as(uint8_t{});
  add_loaded([=](auto tag, const QuantizedRun& run, int64_t at)
                 CUELIGHT_INLINE_LAMBDA { return load_integers(tag, run, range, at); });
}

void multiply_runs(QuantizedRun a, QuantizedRun b, Quantization by, IntegerRange range, int64_t count,
                   uint8_t* to) {
  const float ratio = a.by.scale * b.by.scale / by.scale;
  store_rounded_run(count, 0, range, to, [=](auto tag, int64_t at) CUELIGHT_INLINE_LAMBDA {
    const auto left = hn::Sub(load_integers(tag, a, range, at), hn::Set(tag, static_cast<float>(a.by.zero)));
    const auto right = hn::Sub(load_integers(tag, b, range, at), hn::Set(tag, static_cast<float>(b.by.zero)));
    const auto scaled = hn::Mul(hn::Mul(left, right), hn::Set(tag, ratio));
    return hn::Add(scaled, hn::Set(tag, static_cast<float>(by.zero)));
  });
}

Extremes extremes(const float* values, int64_t count) {
  constexpr int kChains = 4;  // Hide the latency of each other.
  Floats least[kChains];
  Floats greatest[kChains];
  for (int chain = 0; chain < kChains; ++chain) least[chain] = greatest[chain] = splat(0);
  auto is_nan = hn::FirstN(kFloats, 0);
  const auto take = [&](int chain, Floats value) HWY_ATTR {
    least[chain] = hn::Min(least[chain], value);
    greatest[chain] = hn::Max(greatest[chain], value);
    is_nan = hn::Or(is_nan, hn::IsNaN(value));
  };
  int64_t at = 0;
  for (; at + kChains * kLanes <= count; at += kChains * kLanes) {
    for (int chain = 0; chain < kChains; ++chain) take(chain, load(values + at + chain * kLanes));
  }
  for (; at < count; at += kLanes) take(0, load_first(values + at, std::min(kLanes, count - at)));
  if (!hn::AllFalse(kFloats, is_nan)) return {NAN, NAN};
  for (int chain = 1; chain < kChains; ++chain) {
    take(0, least[chain]);
    take(0, greatest[chain]);
  }
  return {hn::GetLane(hn::MinOfLanes(kFloats, least[0])), hn::GetLane(hn::MaxOfLanes(kFloats, greatest[0]))};
}

void dequantize(const uint8_t* __restrict from, const RunScales& by, int64_t count, float* __restrict to) {
  const int32_t sign = by.range.sign_bit();
  const float* scales = by.scales;
  const uint8_t* zeros = by.zeros;
  if (!by.each) {
    const int32_t zero = zeros ? zeros[0] ^ sign : sign;
    const float scale = scales[0];
    for (int64_t n = 0; n < count; ++n) to[n] = static_cast<float>((from[n] ^ sign) - zero) * scale;
  } else if (zeros) {
    for (int64_t n = 0; n < count; ++n)
      to[n] = static_cast<float>((from[n] ^ sign) - (zeros[n] ^ sign)) * scales[n];
  } else {
    for (int64_t n = 0; n < count; ++n) to[n] = static_cast<float>((from[n] ^ sign) - sign) * scales[n];
  }
}

// In the widest pieces that a row has room for, of which the last may overlap.
template <size_t kPiece = sizeof(Floats)>
HWY_INLINE void flip_in_pieces(Rows<const uint8_t> from, uint8_t bits, int64_t rows, int64_t length,
                               Rows<uint8_t> to) {
  const hn::CappedTag<uint8_t, kPiece> bytes;
  constexpr int64_t kWidth = hn::MaxLanes(bytes);
  if constexpr (kWidth > 1) {
    if (length < kWidth) return flip_in_pieces<kPiece / 2>(from, bits, rows, length, to);
  }
  for (int64_t row = 0; row < rows; ++row, from.data += from.stride, to.data += to.stride) {
    const auto flip = [&](int64_t at) CUELIGHT_INLINE_LAMBDA {
      hn::StoreU(hn::Xor(hn::LoadU(bytes, from.data + at), hn::Set(bytes, bits)), bytes, to.data + at);
    };
    for (int64_t at = 0; at < length - kWidth; at += kWidth) flip(at);
    flip(length - kWidth);
  }
}

void flip_bytes(Rows<const uint8_t> from, uint8_t bits, int64_t rows, int64_t length, Rows<uint8_t> to) {
  if (length > 0) flip_in_pieces(from, bits, rows, length, to);
}

uint32_t total(const uint8_t* bytes, int64_t count) {
  uint32_t sum = 0;
  for (int64_t n = 0; n < count; ++n) sum += bytes[n];
  return sum;
}

void look_up(const uint8_t* from, const uint8_t* table, int64_t count, uint8_t* to) {
  int64_t n = 0;
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
  // A shuffle picks from 16 bytes, and gives 0 where its index has the top bit. After the saturating sum,
  // only the indices in that sixteenth of the table lack it.
  const hn::ScalableTag<uint8_t> bytes;
  constexpr int64_t kByteLanes = hn::MaxLanes(bytes);
  for (; n + kByteLanes <= count; n += kByteLanes) {
    auto indices = hn::LoadU(bytes, from + n);
    auto found = hn::Zero(bytes);
#pragma GCC unroll 16
    for (int part = 0; part < 16; ++part) {
      found = hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(bytes, table + 16 * part),
                                                    hn::SaturatedAdd(indices, hn::Set(bytes, 0x70))));
      indices = hn::Sub(indices, hn::Set(bytes, 16));
    }
    hn::StoreU(found, bytes, to + n);
  }
#endif
  for (; n < count; ++n) to[n] = table[from[n]];
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);
HWY_EXPORT(add_runs);
HWY_EXPORT(multiply_runs);
HWY_EXPORT(flip_bytes);
HWY_EXPORT(total);
HWY_EXPORT(look_up);
HWY_EXPORT(extremes);

void quantize_bytes(const float* from, const RunScales& by, int64_t count, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(quantize)(from, by, count, to);
}

void dequantize_bytes(const uint8_t* from, const RunScales& by, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(dequantize)(from, by, count, to);
}

void add_quantized(const QuantizedRun& a, const QuantizedRun& b, Quantization by, IntegerRange range,
                   int64_t count, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(add_runs)(a, b, by, range, count, to);
}

void multiply_quantized(const QuantizedRun& a, const QuantizedRun& b, Quantization by, IntegerRange range,
                        int64_t count, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(multiply_runs)(a, b, by, range, count, to);
}

void copy_as_unsigned(Rows<const uint8_t> from, IntegerRange range, int64_t rows, int64_t length,
                      Rows<uint8_t> to) {
  HWY_DYNAMIC_DISPATCH(flip_bytes)(from, static_cast<uint8_t>(range.sign_bit()), rows, length, to);
}

uint32_t sum_bytes(const uint8_t* bytes, int64_t count) { return HWY_DYNAMIC_DISPATCH(total)(bytes, count); }

void look_up_bytes(const uint8_t* from, const uint8_t* table, int64_t count, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(look_up)(from, table, count, to);
}

Quantization dynamic_quantization(const float* values, int64_t count) {
  float least = 0, greatest = 0;
  for_each_chunk(count, [&](int64_t begin, int64_t end) {
    const Extremes part = HWY_DYNAMIC_DISPATCH(extremes)(values + begin, end - begin);
    least = smaller(least, part.least);
    greatest = larger(greatest, part.greatest);
  });
  const float scale =
      least == greatest ? 1 : (greatest - least) / static_cast<float>(range_of(DType::kUint8).high);
  return {scale, saturated<uint8_t>(std::rint(-least / scale))};
}

}  // namespace cuelight::cpu
#endif
