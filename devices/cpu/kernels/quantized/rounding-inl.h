// Bytes to and from vectors, for the instruction set being compiled. Highway includes this once for each, so
// the guard toggles.
#if defined(CUELIGHT_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_ROUNDING_INL_H
#undef CUELIGHT_ROUNDING_INL_H
#else
#define CUELIGHT_ROUNDING_INL_H
#endif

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

// Ties go to even, the result saturates, and NaN gives the zero point.
template <class Tag>
HWY_INLINE void store_rounded(Tag tag, hn::Vec<Tag> value, hn::Vec<hn::RebindToSigned<Tag>> zero,
                              IntegerRange range, uint8_t* to) {
  const hn::RebindToSigned<Tag> ints;
  value = hn::IfThenElseZero(hn::Eq(value, value), value);
  value = hn::Max(value, hn::ConvertTo(tag, hn::Sub(hn::Set(ints, range.low), zero)));
  value = hn::Min(value, hn::ConvertTo(tag, hn::Sub(hn::Set(ints, range.high), zero)));
  // The sum has the nearest integer in its lowest bits.
  const auto whole = hn::Add(hn::BitCast(ints, hn::Add(value, hn::Set(tag, 0x1.8p23F))), zero);
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
  if constexpr (hn::MaxLanes(ints) == 16)
    return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(0xffff, whole.raw));
#endif
  const hn::Rebind<uint8_t, Tag> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Tag>(), whole)), bytes, to);
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
