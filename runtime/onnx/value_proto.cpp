#include "cuelight/runtime/onnx/value_proto.h"

#include <onnx/onnx-data_pb.h>

#include "cuelight/runtime/onnx/external_data.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/tensor/sequence.h"

namespace cuelight {
namespace {

// A TensorProto parses as either, but leaves fields that they do not know.
Status parse_whole(std::span<const std::byte> file, google::protobuf::Message& proto) {
  if (file.size() <= kMaxProtobufBytes && proto.ParseFromArray(file.data(), static_cast<int>(file.size())) &&
      proto.GetReflection()->GetUnknownFields(proto).empty()) {
    return {};
  }
  return invalid("the file is truncated, or not the ONNX {} that this input or output takes",
                 proto.GetDescriptor()->name());
}

Result<Tensor> take_sequence(onnx::SequenceProto& proto, ExternalData& external) {
  if (proto.elem_type() > onnx::SequenceProto::TENSOR) return unsupported("a sequence can hold only tensors");
  std::vector<Tensor> elements(proto.tensor_values_size());
  for (int index = 0; index < proto.tensor_values_size(); ++index) {
    CUELIGHT_ASSIGN(elements[index], take_tensor(*proto.mutable_tensor_values(index), external));
  }
  return pack_sequence(elements);
}

Result<Tensor> take_optional(onnx::OptionalProto& proto, ExternalData& external) {
  if (proto.has_sequence_value()) return take_sequence(*proto.mutable_sequence_value(), external);
  if (proto.has_map_value() || proto.has_optional_value() || proto.has_sparse_tensor_value())
    return unsupported("an optional can hold only a tensor or a sequence");
  if (!proto.has_tensor_value()) return nothing();
  CUELIGHT_ASSIGN(const Tensor taken, take_tensor(*proto.mutable_tensor_value(), external));
  return Tensor::copy_of(taken.type(), taken.bytes());
}

}  // namespace

Result<NamedTensor> parse_value_proto(std::span<const std::byte> file, const std::filesystem::path& path,
                                      bool is_optional) try {
  ExternalData external(path);
  const auto read = [&](auto& proto, auto take) -> Result<NamedTensor> {
    CUELIGHT_TRY(parse_whole(file, proto));
    CUELIGHT_ASSIGN(Tensor value, take(proto, external));
    return NamedTensor{proto.name(), std::move(value)};
  };
  onnx::OptionalProto optional;
  onnx::SequenceProto sequence;
  return is_optional ? read(optional, take_optional) : read(sequence, take_sequence);
} catch (const std::bad_alloc&) {
  return unavailable("out of memory");
}

Result<std::string> value_proto_bytes(const NamedTensor& value) {
  if (value.tensor.dtype() == DType::kNothing) {
    onnx::OptionalProto proto;
    proto.set_name(value.name);
    return proto.SerializeAsString();
  }
  if (value.tensor.bytes().size() > kMaxProtobufBytes / 2)
    return unsupported("the sequence is past the limit of 1 GiB for a .pb file");
  CUELIGHT_ASSIGN(const std::vector<Tensor> elements, unpack_sequence(value.tensor));
  onnx::SequenceProto proto;
  proto.set_name(value.name);
  proto.set_elem_type(onnx::SequenceProto::TENSOR);
  for (const Tensor& element : elements) {
    CUELIGHT_ASSIGN(const std::string header, tensor_proto_header({"", element}));
    CUELIGHT_ASSIGN(const Tensor stored, stored_form(element));
    proto.add_tensor_values()->ParseFromString(header + std::string(as_text(stored.bytes())));
  }
  return proto.SerializeAsString();
}

}  // namespace cuelight
