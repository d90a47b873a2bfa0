#include "cuelight/devices/cpu/kernels/elementwise/common_casts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/common_casts.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Plain loops without branches, which the compiler vectorises for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// What saturated() gives.
template <class Integer, class Real>
HWY_INLINE Integer saturated_by_masks(Real value) {
  using Limits = std::numeric_limits<Integer>;
  using Bits = hwy::MakeSigned<Real>;
  constexpr Real kBound = -static_cast<Real>(Limits::min());
  const auto inside = std::bit_cast<Real>(std::bit_cast<Bits>(value) & -Bits{std::abs(value) < kBound});
  return static_cast<Integer>(inside) | (Limits::max() & -Integer{value >= kBound}) |
         (Limits::min() & -Integer{value <= -kBound});
}

// A bool is read and written as its byte, which need not be 0 or 1.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class From, class To>
void cast_elements(const void* from, void* to, int64_t count) {
  const auto* __restrict source = static_cast<const Stored<From>*>(from);
  auto* __restrict target = static_cast<Stored<To>*>(to);
  for (int64_t index = 0; index < count; ++index) {
    const Stored<From> value = source[index];
    if constexpr (std::is_same_v<To, bool>) {
      target[index] = value != 0;
    } else if constexpr (std::is_same_v<From, bool>) {
      target[index] = static_cast<To>((int32_t{value} + UINT8_MAX) >> 8);
    } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, uint32_t>) {
      target[index] = static_cast<To>(std::clamp<int64_t>(saturated_by_masks<int64_t>(value), 0, UINT32_MAX));
    } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      // To 8 or 16 bits it wraps, by way of int32.
      target[index] = static_cast<To>(saturated_by_masks<std::common_type_t<To, int32_t>>(value));
    } else {
      target[index] = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
    }
  }
}

template <class From, class To>
constexpr ConvertRun cast_between() {
  if constexpr (std::is_same_v<From, To>) {
    return nullptr;
  } else {
    return cast_elements<From, To>;
  }
}

template <class From>
ConvertRun cast_from(DType to) {
  if (to == DType::kFloat32) return cast_between<From, float>();
  if (to == DType::kFloat64) return cast_between<From, double>();
  if (to == DType::kInt32) return cast_between<From, int32_t>();
  if (to == DType::kInt64) return cast_between<From, int64_t>();
  if (to == DType::kUint8) return cast_between<From, uint8_t>();
  return to == DType::kBool ? cast_between<From, bool>() : nullptr;
}

template <class Rare>
ConvertRun cast_with(DType rare, DType from, DType to) {
  if (from == rare && to == DType::kFloat32) return cast_elements<Rare, float>;
  if (from == rare && to == DType::kInt32) return cast_elements<Rare, int32_t>;
  if (from == DType::kFloat32) return cast_elements<float, Rare>;
  if (from == DType::kInt32) return cast_elements<int32_t, Rare>;
  return nullptr;
}

ConvertRun find_common_cast(DType from, DType to) {
  using enum DType;
  if (from == kBool && to == kInt8) return cast_elements<bool, uint8_t>;
  if (from == kInt8 || to == kInt8) return cast_with<int8_t>(kInt8, from, to);
  if (from == kInt16 || to == kInt16) return cast_with<int16_t>(kInt16, from, to);
  if (from == kUint16 || to == kUint16) return cast_with<uint16_t>(kUint16, from, to);
  if (from == kUint32 || to == kUint32) return cast_with<uint32_t>(kUint32, from, to);
  if (from == DType::kFloat32) return cast_from<float>(to);
  if (from == DType::kFloat64) return cast_from<double>(to);
  if (from == DType::kInt32) return cast_from<int32_t>(to);
  if (from == DType::kInt64) return cast_from<int64_t>(to);
  if (from == DType::kUint8) return cast_from<uint8_t>(to);
  return from == DType::kBool ? cast_from<bool>(to) : nullptr;
}

void round_to_odd(const double* __restrict from, float* __restrict to, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    const auto nearest = static_cast<float>(from[index]);
    const uint32_t truncated = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(from[index]));
    to[index] = std::bit_cast<float>(truncated | uint32_t{nearest != from[index]});
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_common_cast);
HWY_EXPORT(round_to_odd);

ConvertRun common_cast(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_common_cast)(from, to); }

void round_doubles_to_odd(const void* from, void* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_to_odd)(static_cast<const double*>(from), static_cast<float*>(to), count);
}

}  // namespace cuelight::cpu
#endif
