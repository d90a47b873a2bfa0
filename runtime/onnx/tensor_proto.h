#pragma once

#include <climits>
#include <filesystem>
#include <span>
#include <string>

#include "cuelight/runtime/tensor/tensor.h"

namespace google::protobuf {
class MessageLite;
}
namespace onnx {
class TensorProto;
}

namespace cuelight {

class ExternalData;

constexpr size_t kMaxProtobufBytes = INT_MAX;  // Protobuf counts a message's bytes in an int.

// Refuses, by its name, an ONNX element type that has no DType.
Result<DType> element_type(int64_t number);

// Leaves `proto` without its data, so that no weight is held twice. Large tensors keep the memory that they
// were parsed or mapped into, which is aligned for their elements but not to kTensorAlignment.
Result<Tensor> take_tensor(onnx::TensorProto& proto, ExternalData& external);

// A copy of the tensor in the `.pb` file at `path`.
Result<NamedTensor> parse_tensor_proto(std::span<const std::byte> file, const std::filesystem::path& path);
// A tensor's bytes as ONNX stores them: the numbers of under 8 bits are packed.
Result<Tensor> stored_form(const Tensor& tensor);
// What stands before those in a `.pb` file. Strings are stored in another way.
Result<std::string> tensor_proto_header(const NamedTensor& tensor);

// Of a tensor of any element type.
Status fill_tensor_proto(onnx::TensorProto& proto, const Tensor& tensor);
// Refuses a message past protobuf's limit.
Result<std::string> serialized(const google::protobuf::MessageLite& proto);

// An OptionalProto if `is_optional`, and else a SequenceProto.
Result<NamedTensor> parse_value_proto(std::span<const std::byte> file, const std::filesystem::path& path,
                                      bool is_optional);
Result<NamedTensor> parse_map_proto(std::span<const std::byte> file, const std::filesystem::path& path);
// A TensorProto, a SequenceProto, a MapProto, or for nothing an OptionalProto.
Result<std::string> value_proto_bytes(const NamedTensor& value);

}  // namespace cuelight
