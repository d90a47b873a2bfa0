#pragma once

#include "cuelight/runtime/tensor/tensor.h"
#include "inference.pb.h"

// The protocol's element types, and its raw form of a tensor.

namespace cuelight::server {

// "FP32". Empty for a type that the protocol lacks.
std::string_view datatype_name(DType dtype);
inference::DataType config_type_of(DType dtype);
std::optional<DType> dtype_of(inference::DataType type);
Result<TensorType> read_type(std::string_view datatype, Shape shape);

// Elements are little-endian and row-major, and each string follows its length in four bytes.
Result<Tensor> read_raw(const TensorType& type, std::string_view bytes);
size_t raw_size(const Tensor& tensor);
void append_raw(const Tensor& tensor, std::string& to);

// Calls visit(T{}) with the C++ type of a number or a boolean. Others are refused.
template <class Visit>
Status visit_plain_type(DType dtype, Visit visit) {
  Status status = unsupported("{} data must be sent as raw bytes", datatype_name(dtype));
  const auto try_each = [&]<class... T>(T... zero) {
    std::ignore = ((kDTypeOf<T> == dtype && (status = visit(zero), true)) || ...);
  };
  try_each(float{}, double{}, bool{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{},
           uint32_t{}, uint64_t{});
  return status;
}

}  // namespace cuelight::server
