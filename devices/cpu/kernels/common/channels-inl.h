// Included once for each instruction set, as Highway's toggle arranges.
#if defined(CUELIGHT_CHANNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_CHANNELS_INL_H
#undef CUELIGHT_CHANNELS_INL_H
#else
#define CUELIGHT_CHANNELS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Covers [0, count) with calls of body<vectors>(tag, offset), of `Widest` vectors while they last. The last
// vector may overlap the one before it, so that none passes the end: `body` must not read what it writes.
template <int Widest, class Body>
HWY_INLINE void over_channels(int64_t count, const Body& body) {
  const hn::ScalableTag<float> tag;
  const auto lanes = static_cast<int64_t>(Lanes(tag));
  int64_t at = 0;
  if (count < lanes) {
    for (; at < count; ++at) body.template operator()<1>(hn::CappedTag<float, 1>(), at);
    return;
  }
  if constexpr (Widest > 1) {
    for (; at + Widest * lanes <= count; at += Widest * lanes) body.template operator()<Widest>(tag, at);
  }
  for (; at < count; at += lanes) body.template operator()<1>(tag, std::min(at, count - lanes));
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
