#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace cuelight {

// Numbered as in ONNX's TensorProto, but for those above 250.
enum class DType : uint8_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,  // See strings.h.
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
  // In memory each of these takes a byte, which holds its bits.
  kFloat8E4M3Fn = 17,
  kFloat8E4M3Fnuz = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2Fnuz = 20,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  // In memory each of these takes a byte, and reads as the uint8_t or int8_t of its value.
  kUint4 = 21,
  kInt4 = 22,
  kUint2 = 25,
  kInt2 = 26,
  // A 16-bit float that has not been rounded yet, and is stored as float32. Only nodes, stages and parts of a
  // model pass these to each other.
  kUnroundedFloat16 = 252,
  kUnroundedBfloat16 = 253,
  // Values that are no tensors: see sequence.h and maps.h.
  kSequence = 254,
  kNothing = 255,
  kMaps = 251,
};

// Empty for the ONNX types that have no DType.
std::optional<DType> dtype_from_onnx(int64_t number);
// For a number that cuelight wrote, which may also stand for a type that ONNX has no number for.
std::optional<DType> dtype_from_stored(int64_t number);
// NumPy's name: "float32".
std::string_view name_of(DType dtype);
size_t size_of(DType dtype);
// In ONNX's files, which pack the narrowest integers.
int bits_of(DType dtype);
bool is_floating(DType dtype);
inline bool is_element_type(DType dtype) { return dtype < DType::kSequence && dtype != DType::kMaps; }

inline bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBfloat16; }
inline bool is_unrounded(DType dtype) {
  return dtype == DType::kUnroundedFloat16 || dtype == DType::kUnroundedBfloat16;
}
// From one of those two kinds to the other. Any other type stays as it is.
DType rounded(DType dtype);
DType unrounded(DType dtype);

template <class T>
inline constexpr std::optional<DType> kDTypeOf = std::nullopt;
template <>
inline constexpr std::optional<DType> kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr std::optional<DType> kDTypeOf<double> = DType::kFloat64;
template <>
inline constexpr std::optional<DType> kDTypeOf<bool> = DType::kBool;
template <>
inline constexpr std::optional<DType> kDTypeOf<int8_t> = DType::kInt8;
template <>
inline constexpr std::optional<DType> kDTypeOf<int16_t> = DType::kInt16;
template <>
inline constexpr std::optional<DType> kDTypeOf<int32_t> = DType::kInt32;
template <>
inline constexpr std::optional<DType> kDTypeOf<int64_t> = DType::kInt64;
template <>
inline constexpr std::optional<DType> kDTypeOf<uint8_t> = DType::kUint8;
template <>
inline constexpr std::optional<DType> kDTypeOf<uint16_t> = DType::kUint16;
template <>
inline constexpr std::optional<DType> kDTypeOf<uint32_t> = DType::kUint32;
template <>
inline constexpr std::optional<DType> kDTypeOf<uint64_t> = DType::kUint64;

float float16_to_float(uint16_t bits);
float bfloat16_to_float(uint16_t bits);

}  // namespace cuelight
