#include "cuelight/runtime/tensor/dtype.h"

#include <cmath>

#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight {
namespace {

struct Traits {
  std::string_view name;
  int bits = 0;
  bool floating = false;
};

constexpr Traits traits(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return {"float16", 16, true};
    case DType::kBfloat16:
      return {"bfloat16", 16, true};
    case DType::kUnroundedFloat16:
      return {"float16", 32, true};
    case DType::kUnroundedBfloat16:
      return {"bfloat16", 32, true};
    case DType::kFloat32:
      return {"float32", 32, true};
    case DType::kFloat64:
      return {"float64", 64, true};
    case DType::kBool:
      return {"bool", 8};
    case DType::kInt2:
      return {"int2", 2};
    case DType::kInt4:
      return {"int4", 4};
    case DType::kInt8:
      return {"int8", 8};
    case DType::kInt16:
      return {"int16", 16};
    case DType::kInt32:
      return {"int32", 32};
    case DType::kInt64:
      return {"int64", 64};
    case DType::kUint2:
      return {"uint2", 2};
    case DType::kUint4:
      return {"uint4", 4};
    case DType::kUint8:
      return {"uint8", 8};
    case DType::kUint16:
      return {"uint16", 16};
    case DType::kUint32:
      return {"uint32", 32};
    case DType::kUint64:
      return {"uint64", 64};
    case DType::kSequence:
      return {"sequence", 8};
    case DType::kNothing:
      return {"nothing", 8};
  }
  return {};
}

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
