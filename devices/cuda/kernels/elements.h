#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuelight/runtime/tensor/dtype.h"

// The headers of this folder are all that the GPU's kernels compute. They compile for the host as well, which
// is how they are tested where there is no GPU.
#ifdef __CUDACC__
#define CUELIGHT_ANYWHERE __host__ __device__
#else
#define CUELIGHT_ANYWHERE
#endif

namespace cuelight::cuda {

constexpr int kMostOperands = 6;

// A kernel's operands, its result first. One that is absent is null.
struct Operands {
  void* at[kMostOperands] = {};

  template <class T>
  CUELIGHT_ANYWHERE T* as(int operand) const {
    return static_cast<T*>(at[operand]);
  }
};

template <class To, class From>
CUELIGHT_ANYWHERE To same_bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

CUELIGHT_ANYWHERE inline bool is_nan(float value) { return value != value; }
CUELIGHT_ANYWHERE inline bool is_nan(int64_t /*value*/) { return false; }

CUELIGHT_ANYWHERE inline float from_float16(uint16_t bits) {
  const uint32_t size = bits & 0x7fffU;
  const float magnitude = size < 0x400    ? static_cast<float>(size) * 0x1p-24F
                          : size < 0x7c00 ? same_bits_as<float>((size << 13) + (112U << 23))
                                          : same_bits_as<float>(size << 13 | 0x7f800000U);
  return bits & 0x8000 ? -magnitude : magnitude;
}

// Drops the lowest `count` bits, with ties to even.
CUELIGHT_ANYWHERE inline uint32_t rounded_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

CUELIGHT_ANYWHERE inline uint16_t to_float16(float value) {
  const float size = fabsf(value);
  const uint32_t magnitude = is_nan(size)      ? 0x7e00
                             : size >= 65520   ? 0x7c00
                             : size < 0x1p-14F ? static_cast<uint32_t>(rintf(size * 0x1p24F))
                                               : rounded_off(same_bits_as<uint32_t>(size) - (112U << 23), 13);
  return static_cast<uint16_t>((same_bits_as<uint32_t>(value) >> 16 & 0x8000) | magnitude);
}

CUELIGHT_ANYWHERE inline uint16_t to_bfloat16(float value) {
  const auto bits = same_bits_as<uint32_t>(value);
  return static_cast<uint16_t>(is_nan(value) ? bits >> 16 | 0x40 : rounded_off(bits, 16));
}

// Kernels compute in float or in int64_t, which between them hold every value of these.
inline bool is_computable(DType dtype) {
  return dtype != DType::kFloat64 && dtype != DType::kUint64 && dtype <= DType::kBfloat16;
}

template <class Number>
CUELIGHT_ANYWHERE Number load(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return static_cast<Number>(static_cast<const float*>(data)[index]);
    case DType::kFloat16:
      return static_cast<Number>(from_float16(static_cast<const uint16_t*>(data)[index]));
    case DType::kBfloat16:
      return static_cast<Number>(
          same_bits_as<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16));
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
CUELIGHT_ANYWHERE Integer narrowed(int64_t value, Integer /*least*/, Integer /*most*/) {
  return static_cast<Integer>(value);
}
template <class Integer>
CUELIGHT_ANYWHERE Integer narrowed(float value, Integer least, Integer most) {
  if (value >= static_cast<float>(most)) return most;
  if (value <= static_cast<float>(least)) return least;
  return is_nan(value) ? 0 : static_cast<Integer>(value);
}

template <class T>
CUELIGHT_ANYWHERE void put(void* data, int64_t index, T value) {
  static_cast<T*>(data)[index] = value;
}

template <class Number>
CUELIGHT_ANYWHERE void store(void* data, DType dtype, int64_t index, Number value) {
  switch (dtype) {
    case DType::kFloat32:
      return put(data, index, static_cast<float>(value));
    case DType::kFloat16:
      return put(data, index, to_float16(static_cast<float>(value)));
    case DType::kBfloat16:
      return put(data, index, to_bfloat16(static_cast<float>(value)));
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
CUELIGHT_ANYWHERE Number larger(Number a, Number b) {
  return a < b || is_nan(b) ? b : a;
}
template <class Number>
CUELIGHT_ANYWHERE Number smaller(Number a, Number b) {
  return b < a || is_nan(b) ? b : a;
}

}  // namespace cuelight::cuda
