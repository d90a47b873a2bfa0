#include "cuelight/devices/cpu/kernels/elementwise/halves.h"

#include "cuelight/runtime/tensor/float_bits.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/halves.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/channels-inl.h"

// All on the bits, because Highway's own conversions truncate on some instruction sets.

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int32_t kFloatInfinity = kFloat32Infinity;
constexpr int32_t kHalfSign = 0x8000;

// The formats convert magnitudes, which are bits without the sign in 32-bit lanes.

// Drops `kBits` bits. Of two results that are equally near, gives the even one.
template <int kBits, class Ints>
HWY_INLINE hn::Vec<Ints> shift_rounding(Ints ints, hn::Vec<Ints> bits) {
  const auto is_odd = hn::And(hn::ShiftRight<kBits>(bits), hn::Set(ints, 1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(bits, is_odd), hn::Set(ints, (1 << (kBits - 1)) - 1)));
}

struct Bfloat16 {
  static constexpr int32_t kNan = 0x7fc0;

  template <class Ints>
  static HWY_INLINE hn::Vec<Ints> widen(Ints, hn::Vec<Ints> half) {
    return hn::ShiftLeft<16>(half);
  }
  template <class Ints>
  static HWY_INLINE hn::Vec<Ints> round(Ints ints, hn::Vec<Ints> wide) {
    return shift_rounding<16>(ints, wide);
  }
};

struct Float16 {
  static constexpr int32_t kNan = 0x7e00;
  static constexpr int32_t kInfinity = kFloat16Infinity;
  static constexpr int32_t kLeastNormal = 0x400;
  static constexpr int kDropped = 13;                   // Of float32's 23 fraction bits.
  static constexpr int32_t kRebias = (127 - 15) << 23;  // Between the two exponents.

  template <class Ints>
  static HWY_INLINE hn::Vec<Ints> widen(Ints ints, hn::Vec<Ints> half) {
    const hn::Rebind<float, Ints> floats;
    const auto shifted = hn::ShiftLeft<kDropped>(half);
    const auto subnormal = hn::BitCast(ints, hn::Mul(hn::ConvertTo(floats, half), hn::Set(floats, 0x1p-24F)));
    const auto finite = hn::IfThenElse(hn::Lt(half, hn::Set(ints, kLeastNormal)), subnormal,
                                       hn::Add(shifted, hn::Set(ints, kRebias)));
    return hn::IfThenElse(hn::Lt(half, hn::Set(ints, kInfinity)), finite,
                          hn::Or(shifted, hn::Set(ints, kFloatInfinity)));
  }

  template <class Ints>
  static HWY_INLINE hn::Vec<Ints> round(Ints ints, hn::Vec<Ints> wide) {
    const hn::Rebind<float, Ints> floats;
    // The last bit of 0.5 is worth the least subnormal, so this sum rounds to a count of those.
    const auto offset = hn::Set(floats, 0.5F);
    const auto subnormal =
        hn::Sub(hn::BitCast(ints, hn::Add(hn::BitCast(floats, wide), offset)), hn::BitCast(ints, offset));
    const auto normal = shift_rounding<kDropped>(ints, hn::Sub(wide, hn::Set(ints, kRebias)));
    return hn::IfThenElse(hn::Lt(wide, hn::Set(ints, kRebias + (kLeastNormal << kDropped))), subnormal,
                          hn::Min(normal, hn::Set(ints, kInfinity)));
  }
};

// The processor's own conversions give the same bits, except for a NaN.
template <class Format>
constexpr bool kIsNative = std::is_same_v<Format, Float16>&& HWY_ARCH_X86&& HWY_TARGET <= HWY_AVX2;

template <class Format>
HWY_INLINE void widen_run(const void* from, void* to, int64_t count) {
  over_channels<1>(count, [&]<int>(auto floats, int64_t at) HWY_ATTR {
    const hn::Rebind<int32_t, decltype(floats)> ints;
    const hn::Rebind<uint16_t, decltype(floats)> halves;
    const auto given = hn::LoadU(halves, static_cast<const uint16_t*>(from) + at);
    if constexpr (kIsNative<Format>) {
      const auto values =
          hn::PromoteTo(floats, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(floats)>(), given));
      if (hn::AllFalse(floats, hn::IsNaN(values))) [[likely]]
        return hn::StoreU(values, floats, static_cast<float*>(to) + at);
    }
    const auto bits = hn::PromoteTo(ints, given);
    const auto sign = hn::ShiftLeft<16>(hn::And(bits, hn::Set(ints, kHalfSign)));
    const auto wide = Format::widen(ints, hn::And(bits, hn::Set(ints, kHalfSign - 1)));
    hn::StoreU(hn::BitCast(floats, hn::Or(sign, wide)), floats, static_cast<float*>(to) + at);
  });
}

template <class Format>
HWY_INLINE void round_run(const void* from, void* to, int64_t count) {
  over_channels<1>(count, [&]<int>(auto floats, int64_t at) HWY_ATTR {
    const hn::Rebind<int32_t, decltype(floats)> ints;
    const hn::Rebind<uint16_t, decltype(floats)> halves;
    const auto values = hn::LoadU(floats, static_cast<const float*>(from) + at);
    if constexpr (kIsNative<Format>) {
      const auto half = hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(floats)>(), values);
      if (hn::AllFalse(floats, hn::IsNaN(values))) [[likely]]
        return hn::StoreU(hn::BitCast(halves, half), halves, static_cast<uint16_t*>(to) + at);
    }
    const auto bits = hn::BitCast(ints, values);
    const auto sign = hn::And(hn::ShiftRight<16>(bits), hn::Set(ints, kHalfSign));
    const auto wide = hn::And(bits, hn::Set(ints, INT32_MAX));
    const auto infinity = hn::Set(ints, kFloatInfinity);
    const auto half = hn::IfThenElse(hn::Gt(wide, infinity), hn::Set(ints, Format::kNan),
                                     Format::round(ints, hn::Min(wide, infinity)));
    hn::StoreU(hn::DemoteTo(halves, hn::Or(sign, half)), halves, static_cast<uint16_t*>(to) + at);
  });
}

void widen_float16(const void* from, void* to, int64_t count) { widen_run<Float16>(from, to, count); }
void widen_bfloat16(const void* from, void* to, int64_t count) { widen_run<Bfloat16>(from, to, count); }
void round_float16(const void* from, void* to, int64_t count) { round_run<Float16>(from, to, count); }
void round_bfloat16(const void* from, void* to, int64_t count) { round_run<Bfloat16>(from, to, count); }

ConvertRun choose_converter(DType from, DType to) {
  if (from == DType::kFloat32 && to == DType::kFloat16) return round_float16;
  if (from == DType::kFloat32 && to == DType::kBfloat16) return round_bfloat16;
  if (from == DType::kFloat16 && to == DType::kFloat32) return widen_float16;
  if (from == DType::kBfloat16 && to == DType::kFloat32) return widen_bfloat16;
  return nullptr;
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(choose_converter);

ConvertRun half_converter(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(choose_converter)(from, to); }

}  // namespace cuelight::cpu
#endif
