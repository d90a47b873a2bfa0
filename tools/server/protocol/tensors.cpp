#include "server/protocol/tensors.h"

#include <cstring>

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight::server {
namespace {

struct ElementType {
  DType dtype;
  std::string_view name;
  inference::DataType in_config;
};

constexpr std::array<ElementType, 14> kElementTypes = {{{DType::kFloat32, "FP32", inference::TYPE_FP32},
                                                        {DType::kInt64, "INT64", inference::TYPE_INT64},
                                                        {DType::kInt32, "INT32", inference::TYPE_INT32},
                                                        {DType::kInt16, "INT16", inference::TYPE_INT16},
                                                        {DType::kInt8, "INT8", inference::TYPE_INT8},
                                                        {DType::kUint64, "UINT64", inference::TYPE_UINT64},
                                                        {DType::kUint32, "UINT32", inference::TYPE_UINT32},
                                                        {DType::kUint16, "UINT16", inference::TYPE_UINT16},
                                                        {DType::kUint8, "UINT8", inference::TYPE_UINT8},
                                                        {DType::kFloat64, "FP64", inference::TYPE_FP64},
                                                        {DType::kFloat16, "FP16", inference::TYPE_FP16},
                                                        {DType::kBfloat16, "BF16", inference::TYPE_BF16},
                                                        {DType::kBool, "BOOL", inference::TYPE_BOOL},
                                                        {DType::kString, "BYTES", inference::TYPE_STRING}}};

using TextLength = uint32_t;

Result<Tensor> read_raw_strings(const TensorType& type, std::string_view bytes) {
  std::vector<std::string_view> texts;
  while (!bytes.empty() && std::ssize(texts) < type.size()) {
    TextLength length = 0;
    std::memcpy(&length, bytes.data(), std::min(bytes.size(), sizeof length));
    if (bytes.size() < sizeof length + length) return invalid("its bytes end within string {}", texts.size());
    texts.push_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  if (std::ssize(texts) < type.size() || !bytes.empty())
    return invalid("its bytes do not hold the {} strings of shape {}", type.size(), to_string(type.shape));
  return string_tensor(type.shape, texts);
}

}  // namespace

std::string_view datatype_name(DType dtype) {
  const auto found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return found == kElementTypes.end() ? "" : found->name;
}

inference::DataType config_type_of(DType dtype) {
  const auto found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return found == kElementTypes.end() ? inference::TYPE_INVALID : found->in_config;
}

std::optional<DType> dtype_of(inference::DataType type) {
  const auto found = std::ranges::find(kElementTypes, type, &ElementType::in_config);
  return found == kElementTypes.end() ? std::nullopt : std::optional(found->dtype);
}

Result<TensorType> read_type(std::string_view datatype, Shape shape) {
  const auto found = std::ranges::find(kElementTypes, datatype, &ElementType::name);
  if (found == kElementTypes.end())
    return invalid("'{}' is no datatype; they are named as FP32, INT64, BOOL and BYTES are",
                   printable(datatype));
  TensorType type{found->dtype, std::move(shape)};
  CUELIGHT_TRY(check_limits(type));
  return type;
}

Result<Tensor> read_raw(const TensorType& type, std::string_view bytes) {
  if (type.dtype == DType::kString) return read_raw_strings(type, bytes);
  if (bytes.size() != type.byte_size()) {
    return invalid("it has {} bytes, but {} of shape {} takes {}", bytes.size(), datatype_name(type.dtype),
                   to_string(type.shape), type.byte_size());
  }
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::copy_of(type, std::as_bytes(std::span(bytes))));
  if (type.dtype == DType::kBool) {  // Kernels count on 0 and 1.
    for (uint8_t& byte : tensor.mutable_values<uint8_t>()) byte = byte != 0;
  }
  return tensor;
}

size_t raw_size(const Tensor& tensor) {
  return tensor.dtype() == DType::kString ? tensor.size() * sizeof(TextLength) + text_bytes(tensor)
                                          : tensor.bytes().size();
}

void append_raw(const Tensor& tensor, std::string& to) {
  if (tensor.dtype() != DType::kString) {
    if (tensor.size() > 0) to.append(reinterpret_cast<const char*>(tensor.data()), tensor.bytes().size());
    return;
  }
  for (const std::string_view text : strings_of(tensor)) {
    const auto length = static_cast<TextLength>(text.size());
    to.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
}

}  // namespace cuelight::server
