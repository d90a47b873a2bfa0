// Dot products of four bytes, on the instructions that some processors have for them. Highway includes this
// once for each instruction set, so the guard toggles.
#if defined(CUELIGHT_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_BYTE_DOTS_INL_H
#undef CUELIGHT_BYTE_DOTS_INL_H
#else
#define CUELIGHT_BYTE_DOTS_INL_H
#endif

#include <hwy/highway.h>

#include "cuelight/devices/cpu/instruction_set.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

using Quads = hwy::HWY_NAMESPACE::Vec<hwy::HWY_NAMESPACE::ScalableTag<int32_t>>;

// Where has_byte_dots(), add_byte_dots() adds to each lane of `sums` the four products of a's unsigned bytes,
// each less kByteDotShift, and b's signed ones. They are assembly, as the intrinsics would need a Highway
// target each.
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
constexpr bool kMayHaveByteDots = true;
constexpr int32_t kByteDotShift = 0;

#if HWY_MAX_BYTES == 64
inline bool has_byte_dots() { return extensions().byte_dots_512; }
HWY_INLINE void add_byte_dots(Quads a, Quads b, Quads& sums) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
}
#else
inline bool has_byte_dots() { return extensions().byte_dots; }
HWY_INLINE void add_byte_dots(Quads a, Quads b, Quads& sums) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
}
#endif

#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
constexpr bool kMayHaveByteDots = true;
constexpr int32_t kByteDotShift = 128;  // SDOT takes two signed operands.

inline bool has_byte_dots() { return extensions().byte_dots; }
HWY_INLINE void add_byte_dots(Quads a, Quads b, Quads& sums) {
  const uint8x16_t shifted = veorq_u8(vreinterpretq_u8_s32(a.raw), vdupq_n_u8(kByteDotShift));
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(shifted), "w"(b.raw));
}

#else
constexpr bool kMayHaveByteDots = false;
constexpr int32_t kByteDotShift = 0;

inline bool has_byte_dots() { return false; }
void add_byte_dots(Quads a, Quads b, Quads& sums);
#endif

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
