// Bytes to and from vectors, for the instruction set being compiled. Highway includes this once for each, so
// the guard toggles.
#if defined(CUELIGHT_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_ROUNDING_INL_H
#undef CUELIGHT_ROUNDING_INL_H
#else
#define CUELIGHT_ROUNDING_INL_H
#endif

#include <cstring>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"
#include "cuelight/devices/cpu/kernels/quantized/byte_runs.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

// Calls body(tag, index) for whole vectors, then for those of four lanes, and then for each element left.
template <class Body>
HWY_INLINE void over_lanes(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(kFloats, index);
  if constexpr (kLanes > 4) {
    for (; index + 4 <= count; index += 4) body(hn::CappedTag<float, 4>(), index);
  }
  for (; index < count; ++index) body(hn::CappedTag<float, 1>(), index);
}

// Each is its value plus the range's sign_bit().
template <class Tag>
HWY_INLINE auto load_as_unsigned(Tag /*tag*/, const uint8_t* from, IntegerRange range) {
  const hn::RebindToSigned<Tag> ints;
  return hn::Xor(hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, Tag>(), from)),
                 hn::Set(ints, range.sign_bit()));
}

// Ties go to even, the result saturates, and NaN gives the zero point. Only each lane's lowest byte counts.
template <class Tag>
HWY_INLINE auto rounded_to_range(Tag tag, hn::Vec<Tag> value, hn::Vec<hn::RebindToSigned<Tag>> zero,
                                 IntegerRange range) {
  const hn::RebindToSigned<Tag> ints;
  value = hn::IfThenElseZero(hn::Eq(value, value), value);
  value = hn::Max(value, hn::ConvertTo(tag, hn::Sub(hn::Set(ints, range.low), zero)));
  value = hn::Min(value, hn::ConvertTo(tag, hn::Sub(hn::Set(ints, range.high), zero)));
  // The sum has the nearest integer in its lowest bits.
  return hn::Add(hn::BitCast(ints, hn::Add(value, hn::Set(tag, 0x1.8p23F))), zero);
}

template <class Tag>
HWY_INLINE void store_rounded(Tag tag, hn::Vec<Tag> value, hn::Vec<hn::RebindToSigned<Tag>> zero,
                              IntegerRange range, uint8_t* to) {
  const auto whole = rounded_to_range(tag, value, zero, range);
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
  if constexpr (hn::MaxLanes(Tag()) == 16)
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(0xffff, whole.raw));
#endif
  const hn::Rebind<uint8_t, Tag> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Tag>(), whole)), bytes, to);
}

// x86 narrows four vectors together, with half the instructions.
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
// Each 16 bytes of the result have four lanes of the first vector, then those of the second, and so on.
HWY_INLINE auto narrow_four(const Floats (&values)[4], int32_t zero, IntegerRange range) {
  const hn::ScalableTag<uint8_t> bytes;
  const Floats most = splat(static_cast<float>(range.high - zero));
  const auto above_low = hn::Set(hn::ScalableTag<int16_t>(), static_cast<int16_t>(zero - range.low)).raw;
  // What is too low for an int32 becomes the lowest one, and each narrowing saturates.
#if HWY_MAX_BYTES == 64
  const auto whole = [&](int v) CUELIGHT_INLINE_LAMBDA {
    return _mm512_maskz_cvtps_epi32(hn::Eq(values[v], values[v]).raw, hn::Min(values[v], most).raw);
  };
  const auto mixed =
      _mm512_packus_epi16(_mm512_adds_epi16(_mm512_packs_epi32(whole(0), whole(1)), above_low),
                          _mm512_adds_epi16(_mm512_packs_epi32(whole(2), whole(3)), above_low));
#else
  const auto whole = [&](int v) CUELIGHT_INLINE_LAMBDA {
    return _mm256_cvtps_epi32(hn::IfThenElseZero(hn::Eq(values[v], values[v]), hn::Min(values[v], most)).raw);
  };
  const auto mixed =
      _mm256_packus_epi16(_mm256_adds_epi16(_mm256_packs_epi32(whole(0), whole(1)), above_low),
                          _mm256_adds_epi16(_mm256_packs_epi32(whole(2), whole(3)), above_low));
#endif
  return hn::Add(hn::Vec<decltype(bytes)>{mixed}, hn::Set(bytes, static_cast<uint8_t>(range.low)));
}
#endif

// As store_rounded() for each vector, one after the other.
HWY_INLINE void store_rounded(const Floats (&values)[4], int32_t zero, IntegerRange range, uint8_t* to) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
  const auto order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to,
                      _mm512_maskz_permutexvar_epi32(0xffff, order, narrow_four(values, zero, range).raw));
#elif HWY_ARCH_X86 && HWY_MAX_BYTES == 32
  const auto order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(narrow_four(values, zero, range).raw, order));
#else
  CUELIGHT_UNROLLED(v, 4) {
    store_rounded(kFloats, values[v], hn::Set(hn::RebindToSigned<FloatTag>(), zero), range, to + v * kLanes);
  }
#endif
}

// Or a lane of each in turn.
template <class Tag, int kCount>
HWY_INLINE void store_rounded_in_turn(Tag tag, const hn::Vec<Tag> (&values)[kCount], int32_t zero,
                                      IntegerRange range, uint8_t* to) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
  if constexpr (hn::MaxLanes(Tag()) == kLanes) {
    const hn::ScalableTag<uint8_t> bytes;
    alignas(16) static constexpr uint8_t kOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return hn::StoreU(hn::TableLookupBytes(narrow_four(values, zero, range), hn::LoadDup128(bytes, kOrder)),
                      bytes, to);
  }
#endif
  const hn::RebindToSigned<Tag> ints;
  auto words = hn::Zero(ints);
  CUELIGHT_UNROLLED(v, kCount) {
    const auto whole = rounded_to_range(tag, values[v], hn::Set(ints, zero), range);
    words = hn::Or(words, hn::ShiftLeftSame(hn::And(whole, hn::Set(ints, 0xff)), 8 * v));
  }
  std::memcpy(to, &words, kCount * hn::MaxLanes(tag));
}

// Rounds value_at(tag, index) for each index of a run.
template <class ValueAt>
HWY_INLINE void store_rounded_run(int64_t count, int32_t zero, IntegerRange range, uint8_t* to,
                                  const ValueAt value_at) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    Floats values[4];
    CUELIGHT_UNROLLED(v, 4) values[v] = value_at(kFloats, done + v * kLanes);
    store_rounded(values, zero, range, to + done);
  }
  over_lanes(count - done, [=]<class Tag>(Tag tag, int64_t at) CUELIGHT_INLINE_LAMBDA {
    store_rounded(tag, value_at(tag, done + at), hn::Set(hn::RebindToSigned<Tag>(), zero), range,
                  to + done + at);
  });
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
