// Takes the place of the device's header, so that its kernels for bfloat16 run on any processor with AVX2.
#if defined(CUELIGHT_PAIR_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_PAIR_DOTS_INL_H
#undef CUELIGHT_PAIR_DOTS_INL_H
#else
#define CUELIGHT_PAIR_DOTS_INL_H
#endif

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"
#include "emulated_dots/emulation.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

constexpr bool kMayHavePairDots = HWY_TARGET == HWY_AVX2;

inline bool has_pair_dots() { return kMayHavePairDots; }
inline Floats pair_up(Floats first, Floats second) {
  Floats pairs = first;
  test::emulate_pair_up(&first, &second, &pairs);
  return pairs;
}
inline void add_pair_dots(Floats a, Floats b, Floats& sums) { test::emulate_pair_dots(&a, &b, &sums); }

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
