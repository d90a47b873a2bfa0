#include "cuelight/runtime/onnx/declarations.h"

#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

Dim read_dim(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value() && dim.dim_value() >= 0) return {dim.dim_value(), dim.dim_value()};
  // As a name, "?" would claim that all unknown sizes are equal.
  return {.symbol = dim.dim_param() == "?" ? "" : dim.dim_param()};
}

Result<Port> with_map_type(Port port, const onnx::TypeProto::Map& map) {
  if (port.is_optional) return unsupported("an optional can hold only a tensor or a sequence of tensors");
  CUELIGHT_ASSIGN(const DType keys, element_type(map.key_type()));
  if (keys != DType::kInt64 && keys != DType::kString)
    return unsupported("a map's keys can be only int64 or strings, and these are {}", name_of(keys));
  if (!map.value_type().has_tensor_type()) return unsupported("a map can hold only numbers or strings");
  port.map_keys = keys;
  CUELIGHT_ASSIGN(port.dtype, element_type(map.value_type().tensor_type().elem_type()));
  return port;
}

}  // namespace

Result<Port> read_port(const onnx::ValueInfoProto& info) {
  Port port{.name = info.name()};
  const onnx::TypeProto* type = &info.type();
  if ((port.is_optional = type->has_optional_type())) type = &type->optional_type().elem_type();
  if ((port.is_sequence = type->has_sequence_type())) type = &type->sequence_type().elem_type();
  if (type->has_map_type()) return with_map_type(std::move(port), type->map_type());
  if (type->has_sparse_tensor_type()) return unsupported("sparse inputs and outputs are not supported");
  if (type->has_sequence_type() || type->has_optional_type())
    return unsupported(
        "a sequence can hold only tensors or maps, and an optional only a tensor or a sequence");
  if (type->has_opaque_type() || !type->unknown_fields().empty())
    return unsupported("its type is not a tensor");

  const onnx::TypeProto::Tensor& tensor = type->tensor_type();
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED) {
    CUELIGHT_ASSIGN(port.dtype, element_type(tensor.elem_type()));
  }
  if (tensor.has_shape()) {
    std::vector<Dim>& dims = port.dims.emplace();
    for (const onnx::TensorShapeProto::Dimension& dim : tensor.shape().dim()) dims.push_back(read_dim(dim));
  }
  return port;
}

Result<AttributeValue> read_plain_attribute(const onnx::AttributeProto& proto) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return proto.f();
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case onnx::AttributeProto::UNDEFINED:
      return invalid("it has no type");
    default:
      return unsupported("attributes of type {} are not supported",
                         onnx::AttributeProto::AttributeType_Name(proto.type()));
  }
}

Result<Tensor> constant_of(const Attributes& attributes) {
  if (attributes.all.size() != 1)
    return invalid("it has {} attributes, but must have 1", attributes.all.size());
  if (const auto* tensor = attributes.find<Tensor>("value")) return *tensor;
  if (const auto* tensor = attributes.find<Tensor>("sparse_value")) return *tensor;
  if (const auto* value = attributes.find<float>("value_float")) return Tensor::of<float>({}, {*value});
  if (const auto* value = attributes.find<int64_t>("value_int")) return Tensor::of<int64_t>({}, {*value});
  if (const auto* list = attributes.find<std::vector<float>>("value_floats"))
    return Tensor::of({std::ssize(*list)}, *list);
  if (const auto* list = attributes.find<std::vector<int64_t>>("value_ints"))
    return Tensor::of({std::ssize(*list)}, *list);
  if (const auto* text = attributes.find<std::string>("value_string"))
    return string_tensor({}, std::span(text, 1));
  if (const auto* list = attributes.find<std::vector<std::string>>("value_strings"))
    return string_tensor({std::ssize(*list)}, *list);
  return invalid("attribute '{}' is unknown or has the wrong type", printable(attributes.all[0].name));
}

Result<Tensor> dense_tensor(const TensorType& type, const Tensor& values, const Tensor& indices) {
  const bool is_flat = indices.shape() == Shape{values.size()};
  if (indices.dtype() != DType::kInt64 || (!is_flat && indices.shape() != Shape{values.size(), type.rank()}))
    return invalid("its indices are {}, for {} values", to_string(indices.type()), values.size());
  if (type.dtype == DType::kString) return unsupported("sparse tensors of strings are not supported");
  CUELIGHT_ASSIGN(Tensor dense, Tensor::allocate(type));
  CUELIGHT_TRY(fill_with_zeros({dense.mutable_data(), type.byte_size()}));
  const Shape bounds = is_flat ? Shape{type.size()} : type.shape;
  const size_t width = size_of(type.dtype);
  const int64_t* next = indices.values<int64_t>().data();
  for (int64_t value = 0, count = values.size(); value < count; ++value) {
    int64_t flat = 0;
    for (const int64_t bound : bounds) {
      if (*next < 0 || *next >= bound) return invalid("index {} lies outside {}", *next, to_string(type));
      flat = flat * bound + *next++;
    }
    std::copy_n(values.data() + value * width, width, dense.mutable_data() + flat * width);
  }
  return dense;
}

}  // namespace cuelight
