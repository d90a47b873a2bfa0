#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "cuelight/runtime/tensor/dtype.h"

// Arithmetic that is defined for every value of every type, and the way from a DType to a C++ type.

namespace cuelight::cpu {

// Calls visit(T{}) with the C++ type of a number. A bool is the uint8_t that stores it, which need not be 0
// or 1. The 16-bit floats have no such type, so rules keep them away.
template <class Visit>
auto visit_number(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    default:
      return visit(uint8_t{});
  }
}

// Calls visit(T{}) with the unsigned integer as wide as `dtype`, for kernels that only move elements.
template <class Visit>
auto visit_width(DType dtype, Visit visit) {
  switch (size_of(dtype)) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

// The type in which sums and products of T wrap rather than overflow.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;

template <class T>
T wrapping_add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
T wrapping_subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
T wrapping_multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
T wrapping_negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}
template <class T>
T wrapping_abs(T a) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(a);
  } else if constexpr (std::is_signed_v<T>) {
    const auto sign = static_cast<T>(a >> std::numeric_limits<T>::digits);  // A branch would be mispredicted.
    return wrapping_subtract(static_cast<T>(a ^ sign), sign);
  } else {
    return a;
  }
}

template <class T>
bool is_nan(T a) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(a);
  return false;
}

// A NaN on either side wins. Both conditions are always computed, so that loops vectorise.
template <class T>
T larger(T a, T b) {
  const bool is_less = a < b;
  return (is_less | is_nan(b)) ? b : a;
}
template <class T>
T smaller(T a, T b) {
  const bool is_greater = b < a;
  return (is_greater | is_nan(b)) ? b : a;
}

// Truncates towards zero. What is out of range gives the nearest end of the range, and NaN gives 0.
template <class Integer>
Integer saturated(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return std::isnan(value) ? 0 : static_cast<Integer>(value);
}

template <class From, class To>
To to_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return saturated<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

}  // namespace cuelight::cpu
