// The width of a panel of B, for the instruction set being compiled. Highway includes this once for each, so
// the guard toggles.
#if defined(CUELIGHT_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_PANELS_INL_H
#undef CUELIGHT_PANELS_INL_H
#else
#define CUELIGHT_PANELS_INL_H
#endif

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

namespace cuelight::cpu::HWY_NAMESPACE {

// Highway names more targets with each release, so this goes by the registers.
constexpr bool kHas32Registers = kLanes == 16 || (HWY_ARCH_ARM_A64 && kLanes == 4);
constexpr int kTileVectors = kHas32Registers ? 3 : 2;
constexpr int64_t kPanel = kTileVectors * kLanes;

}  // namespace cuelight::cpu::HWY_NAMESPACE

#endif
