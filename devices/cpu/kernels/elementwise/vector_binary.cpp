#include "cuelight/devices/cpu/kernels/elementwise/vector_binary.h"

#include "cuelight/devices/cpu/kernels/common/numbers.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/vector_binary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Computes whole vectors of `tag` from `index` on, and returns where they end.
template <VectorOperation kOperation, bool kDenseA, bool kDenseB, class Tag, class T>
HWY_INLINE int64_t whole_vectors(Tag tag, const T* a, const T* b, T* out, int64_t index, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const auto first_a = hn::Set(tag, *a);
  const auto first_b = hn::Set(tag, *b);
  for (; index + lanes <= count; index += lanes) {
    const auto x = kDenseA ? hn::LoadU(tag, a + index) : first_a;
    const auto y = kDenseB ? hn::LoadU(tag, b + index) : first_b;
    if constexpr (kOperation == VectorOperation::kAdd) hn::StoreU(hn::Add(x, y), tag, out + index);
    if constexpr (kOperation == VectorOperation::kSubtract) hn::StoreU(hn::Sub(x, y), tag, out + index);
    if constexpr (kOperation == VectorOperation::kMultiply) hn::StoreU(hn::Mul(x, y), tag, out + index);
    if constexpr (kOperation == VectorOperation::kDivide) hn::StoreU(hn::Div(x, y), tag, out + index);
    if constexpr (kOperation == VectorOperation::kMax || kOperation == VectorOperation::kMin) {
      auto is_beaten = kOperation == VectorOperation::kMax ? hn::Lt(x, y) : hn::Lt(y, x);
      if constexpr (std::is_floating_point_v<T>) is_beaten = hn::Or(is_beaten, hn::IsNaN(y));
      hn::StoreU(hn::IfThenElse(is_beaten, y, x), tag, out + index);
    }
    if constexpr (kOperation == VectorOperation::kPRelu) {
      hn::StoreU(hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), hn::Mul(x, y), x), tag, out + index);
    }
  }
  return index;
}

// The tail takes narrower vectors. An overlapping last vector would be wrong where the output is an input.
template <VectorOperation kOperation, class T, bool kDenseA, bool kDenseB>
HWY_INLINE void whole_row(const StridedRow& row) {
  const auto* a = reinterpret_cast<const T*>(row.in[0]);
  const auto* b = reinterpret_cast<const T*>(row.in[1]);
  auto* out = reinterpret_cast<T*>(row.out);
  const int64_t count = row.count;
  int64_t index = whole_vectors<kOperation, kDenseA, kDenseB>(hn::ScalableTag<T>(), a, b, out, 0, count);
  if (index == count) return;
  index = whole_vectors<kOperation, kDenseA, kDenseB>(hn::CappedTag<T, 4>(), a, b, out, index, count);
  whole_vectors<kOperation, kDenseA, kDenseB>(hn::CappedTag<T, 1>(), a, b, out, index, count);
}

template <VectorOperation kOperation, class T>
const char* arithmetic_row(const StridedRow& row) {
  if (row.steps[0] != 0) {
    row.steps[1] != 0 ? whole_row<kOperation, T, true, true>(row)
                      : whole_row<kOperation, T, true, false>(row);
  } else {
    row.steps[1] != 0 ? whole_row<kOperation, T, false, true>(row)
                      : whole_row<kOperation, T, false, false>(row);
  }
  return nullptr;
}

// Plain loops, since Highway has no short way from a mask to bytes.
template <class Relation, class T>
const char* comparison_row(const StridedRow& row) {
  const T* __restrict a = reinterpret_cast<const T*>(row.in[0]);
  const T* __restrict b = reinterpret_cast<const T*>(row.in[1]);
  auto* __restrict out = reinterpret_cast<uint8_t*>(row.out);
  const int64_t count = row.count;
  if (row.steps[0] == 0 && row.steps[1] == 0) {
    std::fill_n(out, count, Relation()(*a, *b));
  } else if (row.steps[0] == 0) {
    for (int64_t at = 0; at < count; ++at) out[at] = Relation()(*a, b[at]);
  } else if (row.steps[1] == 0) {
    for (int64_t at = 0; at < count; ++at) out[at] = Relation()(a[at], *b);
  } else {
    for (int64_t at = 0; at < count; ++at) out[at] = Relation()(a[at], b[at]);
  }
  return nullptr;
}

// A bool's byte need not be 0 or 1.
template <class Connective>
struct OfTruths {
  bool operator()(uint8_t a, uint8_t b) const { return Connective()(a != 0, b != 0); }
};

RowFunction logical_row(VectorOperation operation) {
  using enum VectorOperation;
  if (operation == kAnd) return comparison_row<OfTruths<std::bit_and<>>, uint8_t>;
  if (operation == kOr) return comparison_row<OfTruths<std::bit_or<>>, uint8_t>;
  if (operation == kXor) return comparison_row<OfTruths<std::not_equal_to<>>, uint8_t>;
  return operation == kEqual ? comparison_row<OfTruths<std::equal_to<>>, uint8_t> : nullptr;
}

template <class T>
RowFunction row_of(VectorOperation operation) {
  using enum VectorOperation;
  // Unsigned integers wrap to the same bits.
  using Wrapped = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;
  if (operation == kAdd) return arithmetic_row<kAdd, Wrapped>;
  if (operation == kSubtract) return arithmetic_row<kSubtract, Wrapped>;
  if constexpr (!std::is_same_v<T, int64_t>) {
    if (operation == kMultiply) return arithmetic_row<kMultiply, Wrapped>;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (operation == kDivide) return arithmetic_row<kDivide, T>;
    if (operation == kPRelu) return arithmetic_row<kPRelu, T>;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (operation == kUnequal) return comparison_row<std::not_equal_to<>, T>;
  }
  if (operation == kMax) return arithmetic_row<kMax, T>;
  if (operation == kMin) return arithmetic_row<kMin, T>;
  if (operation == kEqual) return comparison_row<std::equal_to<>, T>;
  if (operation == kLess) return comparison_row<std::less<>, T>;
  return operation == kLessOrEqual ? comparison_row<std::less_equal<>, T> : nullptr;
}

template <class T>
const char* clip_row(const StridedRow& row) {
  const T* __restrict x = reinterpret_cast<const T*>(row.in[0]);
  T* __restrict y = reinterpret_cast<T*>(row.out);
  const T low = row.read<T>(1, 0);
  const T high = row.read<T>(2, 0);
  // A NaN fails both comparisons, and so stays.
  for (int64_t at = 0, count = row.count; at < count; ++at) {
    const T above = x[at] < low ? low : x[at];
    y[at] = high < above ? high : above;
  }
  return nullptr;
}

RowFunction find_clip_row(DType dtype) {
  return visit_number(dtype, []<class T>(T) -> RowFunction { return clip_row<T>; });
}

RowFunction find_vector_row(VectorOperation operation, DType dtype) {
  if (dtype == DType::kBool) return logical_row(operation);
  if (dtype == DType::kFloat32) return row_of<float>(operation);
  if (dtype == DType::kFloat64) return row_of<double>(operation);
  if (dtype == DType::kInt32) return row_of<int32_t>(operation);
  return dtype == DType::kInt64 ? row_of<int64_t>(operation) : nullptr;
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_clip_row);
HWY_EXPORT(find_vector_row);

RowFunction vector_clip_row(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_clip_row)(dtype); }

RowFunction vector_binary_row(VectorOperation operation, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_vector_row)(operation, dtype);
}

}  // namespace cuelight::cpu
#endif
