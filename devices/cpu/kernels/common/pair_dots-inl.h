// Dot products of two bfloat16, on AVX-512's instruction for them. Highway includes this once for each
// instruction set, so the guard toggles.
#if defined(CUELIGHT_PAIR_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_PAIR_DOTS_INL_H
#undef CUELIGHT_PAIR_DOTS_INL_H
#else
#define CUELIGHT_PAIR_DOTS_INL_H
#endif

#include "cuelight/devices/cpu/instruction_set.h"
#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

// Each lane holds a pair of neighbours. pair_up() rounds the floats of `first` and then of `second` to the
// nearest, and both functions take subnormal numbers for 0.
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
constexpr bool kMayHavePairDots = true;

inline bool has_pair_dots() { return extensions().pair_dots; }
HWY_INLINE Floats pair_up(Floats first, Floats second) {
  Floats pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(first.raw), "v"(second.raw));
  return pairs;
}
HWY_INLINE void add_pair_dots(Floats a, Floats b, Floats& sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
}
#else
constexpr bool kMayHavePairDots = false;

inline bool has_pair_dots() { return false; }
Floats pair_up(Floats first, Floats second);
void add_pair_dots(Floats a, Floats b, Floats& sums);
#endif

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
