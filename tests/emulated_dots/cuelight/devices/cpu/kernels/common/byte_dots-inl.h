// Takes the place of the device's header, so that its kernels for VNNI run on any processor with AVX2.
#if defined(CUELIGHT_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_BYTE_DOTS_INL_H
#undef CUELIGHT_BYTE_DOTS_INL_H
#else
#define CUELIGHT_BYTE_DOTS_INL_H
#endif

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"
#include "emulated_dots/emulation.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

using Quads = hn::Vec<hn::ScalableTag<int32_t>>;

constexpr bool kMayHaveByteDots = HWY_TARGET == HWY_AVX2;
constexpr int32_t kByteDotShift = 0;

inline bool has_byte_dots() { return kMayHaveByteDots; }
template <class Vector>
void add_byte_dots(Vector a, Vector b, Vector& sums) {
  test::emulate_byte_dots(&a, &b, &sums, sizeof(Vector));
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
