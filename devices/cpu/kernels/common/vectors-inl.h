// Float32 vectors for the instruction set being compiled. Highway includes this once for each, so the guard
// toggles.
#if defined(CUELIGHT_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_VECTORS_INL_H
#undef CUELIGHT_VECTORS_INL_H
#else
#define CUELIGHT_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

// For the body of a vector loop, which is only fast where its lane count is a constant.
#define CUELIGHT_INLINE_LAMBDA __attribute__((always_inline))

// A loop over registers.
// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared here.
#define CUELIGHT_UNROLLED(index, count) \
  _Pragma("GCC unroll 16") for (int index = 0; (index) < (count); ++(index))
// NOLINTEND(bugprone-macro-parentheses)

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

// These two touch only `count` elements, of at most kLanes. The other lanes are loaded as zeros.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
  if (count == kLanes) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes] = {};
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    if (lane < count) lanes[lane] = from[lane];
  }
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#endif
}

HWY_INLINE void store_first(Floats value, float* to, int64_t count) {
  if (count == kLanes) return store(value, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store(value, lanes);
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane] = lanes[lane];
  }
#elif HWY_TARGET == HWY_AVX2
  // On AMD's cores a masked store takes as long as a dozen of these.
  auto part = hn::LowerHalf(value);
  if (count & 4) {
    _mm_storeu_ps(to, part.raw);
    part = hn::UpperHalf(hn::Half<FloatTag>(), value);
  }
  if (count & 2) {
    _mm_storeu_si64(to + (count & 4), _mm_castps_si128(part.raw));
    part.raw = _mm_movehl_ps(part.raw, part.raw);
  }
  if (count & 1) to[count - 1] = hn::GetLane(part);
#else
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#endif
}

// Calls body(index, count) for each vector of [0, size). `count` is kLanes for all but the last.
template <class Body>
HWY_INLINE void for_each_vector(int64_t size, Body body) {
  int64_t index = 0;
  for (; index + kLanes <= size; index += kLanes) body(index, kLanes);
  if (index < size) body(index, size - index);
}

// Keeps a NaN in `x`. x86's min and max return their second operand then; Highway's others drop the NaN.
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Min(high, hn::Max(low, x));
#else
  x = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
