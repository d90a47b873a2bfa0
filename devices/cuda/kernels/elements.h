#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuelight/runtime/tensor/dtype.h"
#include "cuelight/runtime/tensor/float_bits.h"

// The headers of this folder are all that the GPU's kernels compute. They compile for the host as well, which
// is how they are tested where there is no GPU.

namespace cuelight::cuda {

constexpr int kMostOperands = 6;

// A kernel's operands, its result first. One that is absent is null.
struct Operands {
  void* at[kMostOperands] = {};

  template <class T>
  CUELIGHT_HOST_DEVICE T* as(int operand) const {
    return static_cast<T*>(at[operand]);
  }
};

CUELIGHT_HOST_DEVICE inline bool is_nan(float value) { return value != value; }
CUELIGHT_HOST_DEVICE inline bool is_nan(int64_t /*value*/) { return false; }

// Kernels compute in float or in int64_t, which between them hold every value of these.
inline bool is_computable(DType dtype) {
  return dtype != DType::kFloat64 && dtype != DType::kUint64 && dtype <= DType::kBfloat16;
}

template <class Number>
CUELIGHT_HOST_DEVICE Number load(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return static_cast<Number>(static_cast<const float*>(data)[index]);
    case DType::kFloat16:
      return static_cast<Number>(from_float16(static_cast<const uint16_t*>(data)[index]));
    case DType::kBfloat16:
      return static_cast<Number>(from_bfloat16(static_cast<const uint16_t*>(data)[index]));
    case DType::kBool:
      return static_cast<const uint8_t*>(data)[index] != 0;
    case DType::kInt8:
      return static_cast<const int8_t*>(data)[index];  // NOLINT(bugprone-signed-char-misuse): it is a number.
    case DType::kUint8:
      return static_cast<const uint8_t*>(data)[index];
    case DType::kInt16:
      return static_cast<const int16_t*>(data)[index];
    case DType::kUint16:
      return static_cast<const uint16_t*>(data)[index];
    case DType::kInt32:
      return static_cast<Number>(static_cast<const int32_t*>(data)[index]);
    case DType::kUint32:
      return static_cast<Number>(static_cast<const uint32_t*>(data)[index]);
    default:
      return static_cast<Number>(static_cast<const int64_t*>(data)[index]);
  }
}

// As Cast does for 32 bits or more: an integer wraps; a float is truncated and saturates, and NaN gives 0.
template <class Integer>
CUELIGHT_HOST_DEVICE Integer narrowed(int64_t value, Integer /*least*/, Integer /*most*/) {
  return static_cast<Integer>(value);
}
template <class Integer>
CUELIGHT_HOST_DEVICE Integer narrowed(float value, Integer least, Integer most) {
  if (value >= static_cast<float>(most)) return most;
  if (value <= static_cast<float>(least)) return least;
  return is_nan(value) ? 0 : static_cast<Integer>(value);
}

template <class T>
CUELIGHT_HOST_DEVICE void put(void* data, int64_t index, T value) {
  static_cast<T*>(data)[index] = value;
}

template <class Number>
CUELIGHT_HOST_DEVICE void store(void* data, DType dtype, int64_t index, Number value) {
  switch (dtype) {
    case DType::kFloat32:
      return put(data, index, static_cast<float>(value));
    case DType::kFloat16:
      return put(data, index, round_to_16_bits<kFloat16FractionBits>(static_cast<float>(value)));
    case DType::kBfloat16:
      return put(data, index, round_to_16_bits<kBfloat16FractionBits>(static_cast<float>(value)));
    case DType::kBool:
      return put<uint8_t>(data, index, value != 0);
    case DType::kInt8:
    case DType::kUint8:
      return put(data, index, static_cast<uint8_t>(narrowed<int32_t>(value, INT32_MIN, INT32_MAX)));
    case DType::kInt16:
    case DType::kUint16:
      return put(data, index, static_cast<uint16_t>(narrowed<int32_t>(value, INT32_MIN, INT32_MAX)));
    case DType::kInt32:
      return put(data, index, narrowed<int32_t>(value, INT32_MIN, INT32_MAX));
    case DType::kUint32:
      return put(data, index, narrowed<uint32_t>(value, 0, UINT32_MAX));
    default:
      return put(data, index, narrowed<int64_t>(value, INT64_MIN, INT64_MAX));
  }
}

// A NaN on either side wins.
template <class Number>
CUELIGHT_HOST_DEVICE Number larger(Number a, Number b) {
  return a < b || is_nan(b) ? b : a;
}
template <class Number>
CUELIGHT_HOST_DEVICE Number smaller(Number a, Number b) {
  return b < a || is_nan(b) ? b : a;
}

}  // namespace cuelight::cuda
