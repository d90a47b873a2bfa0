// Dot products of four bytes, on the instructions that some processors have for them. Highway includes this
// once for each instruction set, so the guard toggles.
#if defined(CUELIGHT_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_BYTE_DOTS_INL_H
#undef CUELIGHT_BYTE_DOTS_INL_H
#else
#define CUELIGHT_BYTE_DOTS_INL_H
#endif

#include "cuelight/devices/cpu/instruction_set.h"
#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

using Quads = hn::Vec<hn::ScalableTag<int32_t>>;

// Where has_byte_dots(), add_byte_dots() adds to each lane of `sums` the four products of a's unsigned bytes,
// each less kByteDotShift, and b's signed ones. Vectors have 16 bytes or more. They are assembly, as the
// intrinsics would need a Highway target each. They work on a copy, or GCC keeps an array of sums in memory.
#if HWY_ARCH_X86 && HWY_MAX_BYTES >= 32
constexpr bool kMayHaveByteDots = true;
constexpr int32_t kByteDotShift = 0;

#if HWY_MAX_BYTES == 64
inline bool has_byte_dots() { return extensions().byte_dots_512; }
template <class Vector>
HWY_INLINE void add_byte_dots(Vector a, Vector b, Vector& sums) {
  auto raw = sums.raw;
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sums.raw = raw;
}
#else
inline bool has_byte_dots() { return extensions().byte_dots; }
template <class Vector>
HWY_INLINE void add_byte_dots(Vector a, Vector b, Vector& sums) {
  auto raw = sums.raw;
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  sums.raw = raw;
}
#endif

#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
constexpr bool kMayHaveByteDots = true;
constexpr int32_t kByteDotShift = 128;  // SDOT takes two signed operands.

inline bool has_byte_dots() { return extensions().byte_dots; }
template <class Vector>
HWY_INLINE void add_byte_dots(Vector a, Vector b, Vector& sums) {
  const uint8x16_t shifted = veorq_u8(vreinterpretq_u8_s32(a.raw), vdupq_n_u8(kByteDotShift));
  auto raw = sums.raw;
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(raw) : "w"(shifted), "w"(b.raw));
  sums.raw = raw;
}

#else
constexpr bool kMayHaveByteDots = false;
constexpr int32_t kByteDotShift = 0;

inline bool has_byte_dots() { return false; }
template <class Vector>
void add_byte_dots(Vector a, Vector b, Vector& sums);
#endif

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
