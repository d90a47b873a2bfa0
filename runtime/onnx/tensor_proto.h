#pragma once

#include <climits>
#include <filesystem>
#include <span>
#include <string>

#include "cuelight/runtime/tensor/tensor.h"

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
// A tensor's bytes as ONNX stores them: the integers of under 8 bits are packed.
Result<Tensor> stored_form(const Tensor& tensor);
// What stands before those in a `.pb` file.
Result<std::string> tensor_proto_header(const NamedTensor& tensor);

// An OptionalProto if `is_optional`, and else a SequenceProto.
Result<NamedTensor> parse_value_proto(std::span<const std::byte> file, const std::filesystem::path& path,
                                      bool is_optional);
// A SequenceProto, or for nothing an OptionalProto.
Result<std::string> value_proto_bytes(const NamedTensor& value);

}  // namespace cuelight
