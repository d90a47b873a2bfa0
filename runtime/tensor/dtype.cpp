#include "cuelight/runtime/tensor/dtype.h"

#include <array>
#include <cmath>

#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight {
namespace {

struct Traits {
  std::string_view name;
  int bits = 0;
  bool floating = false;
};

// By number. One that stands for no type has no bits.
constexpr auto kTraits = [] {
  std::array<Traits, UINT8_MAX + 1> table{};
  const auto at = [&](DType dtype) -> Traits& { return table[static_cast<uint8_t>(dtype)]; };
  at(DType::kFloat16) = {"float16", 16, true};
  at(DType::kBfloat16) = {"bfloat16", 16, true};
  at(DType::kUnroundedFloat16) = {"float16", 32, true};
  at(DType::kUnroundedBfloat16) = {"bfloat16", 32, true};
  at(DType::kFloat32) = {"float32", 32, true};
  at(DType::kFloat64) = {"float64", 64, true};
  at(DType::kFloat8E4M3Fn) = {"float8e4m3fn", 8, true};
  at(DType::kFloat8E4M3Fnuz) = {"float8e4m3fnuz", 8, true};
  at(DType::kFloat8E5M2) = {"float8e5m2", 8, true};
  at(DType::kFloat8E5M2Fnuz) = {"float8e5m2fnuz", 8, true};
  at(DType::kFloat8E8M0) = {"float8e8m0", 8, true};
  at(DType::kFloat4E2M1) = {"float4e2m1", 4, true};
  at(DType::kString) = {"string", 64};
  at(DType::kMaps) = {"map", 8};
  at(DType::kBool) = {"bool", 8};
  at(DType::kInt2) = {"int2", 2};
  at(DType::kInt4) = {"int4", 4};
  at(DType::kInt8) = {"int8", 8};
  at(DType::kInt16) = {"int16", 16};
  at(DType::kInt32) = {"int32", 32};
  at(DType::kInt64) = {"int64", 64};
  at(DType::kUint2) = {"uint2", 2};
  at(DType::kUint4) = {"uint4", 4};
  at(DType::kUint8) = {"uint8", 8};
  at(DType::kUint16) = {"uint16", 16};
  at(DType::kUint32) = {"uint32", 32};
  at(DType::kUint64) = {"uint64", 64};
  at(DType::kSequence) = {"sequence", 8};
  at(DType::kNothing) = {"nothing", 8};
  return table;
}();

const Traits& traits(DType dtype) { return kTraits[static_cast<uint8_t>(dtype)]; }

}  // namespace

std::optional<DType> dtype_from_stored(int64_t number) {
  if (number < 0 || number > UINT8_MAX || bits_of(static_cast<DType>(number)) == 0) return std::nullopt;
  return static_cast<DType>(number);
}

std::optional<DType> dtype_from_onnx(int64_t number) {
  const std::optional<DType> dtype = dtype_from_stored(number);
  return dtype && is_element_type(*dtype) && !is_unrounded(*dtype) ? dtype : std::nullopt;
}

std::string_view name_of(DType dtype) { return traits(dtype).name; }
size_t size_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }
int bits_of(DType dtype) { return traits(dtype).bits; }
bool is_floating(DType dtype) { return traits(dtype).floating; }

DType rounded(DType dtype) {
  if (!is_unrounded(dtype)) return dtype;
  return dtype == DType::kUnroundedFloat16 ? DType::kFloat16 : DType::kBfloat16;
}

DType unrounded(DType dtype) {
  if (!is_half(dtype)) return dtype;
  return dtype == DType::kFloat16 ? DType::kUnroundedFloat16 : DType::kUnroundedBfloat16;
}

float float16_to_float(uint16_t bits) {
  const float value = from_float16(bits);
  return std::isnan(value) ? std::copysign(NAN, value) : value;
}

float bfloat16_to_float(uint16_t bits) { return from_bfloat16(bits); }

}  // namespace cuelight
