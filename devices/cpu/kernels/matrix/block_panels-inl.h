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

// These three read one of the vectors of a panel's row.
HWY_INLINE Floats load_scales(const std::byte* block, int vector) {
  return load(reinterpret_cast<const float*>(block) + vector * kLanes);
}

HWY_INLINE Floats load_zeros(const BlockPanels& panels, const std::byte* block, int vector) {
  if (panels.zero_points == ZeroPoints::kDefault) return splat(panels.format->default_zero);
  if (panels.zero_points == ZeroPoints::kFloat) return load_scales(block + kPanelRowBytes, vector);
  const auto* bytes = reinterpret_cast<const uint8_t*>(block + kPanelRowBytes) + vector * kLanes;
  return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, WordTag>(), bytes)));
}

// It also fetches what follows, far enough ahead to hide the latency of main memory. That address may pass
// B's end, so it is an integer.
HWY_INLINE Words load_words(const std::byte* row, int vector) {
  constexpr uintptr_t kAheadBytes = 3072;
  const auto* words = reinterpret_cast<const int32_t*>(row) + vector * kLanes;
  if (vector * kLanes % 16 == 0)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(words) + kAheadBytes));
  return hn::LoadU(kWords, words);
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
