#include "cuelight/devices/cpu/kernels/elementwise/float_binary.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/float_binary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Computes whole vectors of `tag` from `index` on, and returns where they end.
template <FloatArithmetic kOperation, bool kDenseA, bool kDenseB, class Tag>
HWY_INLINE int64_t whole_vectors(Tag tag, const float* a, const float* b, float* out, int64_t index,
                                 int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const auto first_a = hn::Set(tag, *a);
  const auto first_b = hn::Set(tag, *b);
  for (; index + lanes <= count; index += lanes) {
    const auto x = kDenseA ? hn::LoadU(tag, a + index) : first_a;
    const auto y = kDenseB ? hn::LoadU(tag, b + index) : first_b;
    if constexpr (kOperation == FloatArithmetic::kAdd) hn::StoreU(hn::Add(x, y), tag, out + index);
    if constexpr (kOperation == FloatArithmetic::kSubtract) hn::StoreU(hn::Sub(x, y), tag, out + index);
    if constexpr (kOperation == FloatArithmetic::kMultiply) hn::StoreU(hn::Mul(x, y), tag, out + index);
    if constexpr (kOperation == FloatArithmetic::kDivide) hn::StoreU(hn::Div(x, y), tag, out + index);
    if constexpr (kOperation == FloatArithmetic::kPRelu) {
      hn::StoreU(hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), hn::Mul(x, y), x), tag, out + index);
    }
  }
  return index;
}

// The tail takes narrower vectors. An overlapping last vector would be wrong where the output is an input.
template <FloatArithmetic kOperation, bool kDenseA, bool kDenseB>
HWY_INLINE void whole_row(const StridedRow& row) {
  const auto* a = reinterpret_cast<const float*>(row.in[0]);
  const auto* b = reinterpret_cast<const float*>(row.in[1]);
  auto* out = reinterpret_cast<float*>(row.out);
  const int64_t count = row.count;
  int64_t index = whole_vectors<kOperation, kDenseA, kDenseB>(hn::ScalableTag<float>(), a, b, out, 0, count);
  if (index == count) return;
  index = whole_vectors<kOperation, kDenseA, kDenseB>(hn::CappedTag<float, 4>(), a, b, out, index, count);
  whole_vectors<kOperation, kDenseA, kDenseB>(hn::CappedTag<float, 1>(), a, b, out, index, count);
}

template <FloatArithmetic kOperation>
const char* arithmetic_row(const StridedRow& row) {
  if (row.steps[0] != 0) {
    row.steps[1] != 0 ? whole_row<kOperation, true, true>(row) : whole_row<kOperation, true, false>(row);
  } else {
    row.steps[1] != 0 ? whole_row<kOperation, false, true>(row) : whole_row<kOperation, false, false>(row);
  }
  return nullptr;
}

RowFunction arithmetic_row_for(FloatArithmetic operation) {
  using enum FloatArithmetic;
  constexpr std::array kRows = {arithmetic_row<kAdd>, arithmetic_row<kSubtract>, arithmetic_row<kMultiply>,
                                arithmetic_row<kDivide>, arithmetic_row<kPRelu>};
  return kRows[static_cast<size_t>(operation)];
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(arithmetic_row_for);

RowFunction float_arithmetic_row(FloatArithmetic operation) {
  return HWY_DYNAMIC_DISPATCH(arithmetic_row_for)(operation);
}

}  // namespace cuelight::cpu
#endif
