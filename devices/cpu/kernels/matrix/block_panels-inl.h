// Reads the panels of block_gemm.h, for the instruction set being compiled. Highway includes this once for
// each, so the guard toggles.
#if defined(CUELIGHT_BLOCK_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_BLOCK_PANELS_INL_H
#undef CUELIGHT_BLOCK_PANELS_INL_H
#else
#define CUELIGHT_BLOCK_PANELS_INL_H
#endif

#include "cuelight/devices/cpu/kernels/matrix/block_gemm.h"
#include "cuelight/devices/cpu/kernels/matrix/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

using WordTag = hn::ScalableTag<int32_t>;
using Words = hn::Vec<WordTag>;
constexpr WordTag kWords;

// Of a row of a panel's scales, or of its words.
constexpr int64_t kPanelRowBytes = kPanel * sizeof(int32_t);

// Far enough to hide the latency of main memory. That address may pass B's end, so it is an integer.
HWY_INLINE void fetch_what_follows(const void* at) {
  constexpr uintptr_t kAheadBytes = 3072;
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + kAheadBytes));
}

template <class Half>
HWY_INLINE Floats load_halves(const std::byte* row, int vector) {
  const Half* halves = reinterpret_cast<const Half*>(row) + vector * kLanes;
  if (vector * kLanes % 32 == 0) fetch_what_follows(halves);
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Half, FloatTag>(), halves));
}

// These three read one of the vectors of a panel's row.
HWY_INLINE Words load_words(const std::byte* row, int vector) {
  const auto* words = reinterpret_cast<const int32_t*>(row) + vector * kLanes;
  if (vector * kLanes % 16 == 0) fetch_what_follows(words);
  return hn::LoadU(kWords, words);
}

HWY_INLINE Floats load_scales(const BlockPanels& panels, const std::byte* block, int vector) {
  if (!panels.scale_format) return hn::BitCast(kFloats, load_words(block, vector));
  return panels.scale_format->exponent_bits == 8 ? load_halves<hwy::bfloat16_t>(block, vector)
                                                 : load_halves<hwy::float16_t>(block, vector);
}

HWY_INLINE Floats load_zeros(const BlockPanels& panels, const std::byte* block, int vector) {
  if (panels.zero_points == ZeroPoints::kDefault) return splat(panels.format->default_zero);
  block += panels.zeros_offset;
  if (panels.zero_points == ZeroPoints::kFloat) return hn::BitCast(kFloats, load_words(block, vector));
  const auto* bytes = reinterpret_cast<const uint8_t*>(block) + vector * kLanes;
  if (vector == 0) fetch_what_follows(bytes);
  return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, WordTag>(), bytes)));
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
