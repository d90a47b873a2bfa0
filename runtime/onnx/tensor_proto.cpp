#include "cuelight/runtime/onnx/tensor_proto.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx-data_pb.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <cstring>

#include "cuelight/runtime/onnx/external_data.h"
#include "cuelight/runtime/onnx/map_proto.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/input_file.h"
#include "cuelight/runtime/tensor/sequence.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

using google::protobuf::RepeatedField;

constexpr size_t kSmallestMoved = 4096;  // Less is cheap to copy, and gains alignment by it.

std::string name_of_missing_type(int64_t number) {
  if (number == onnx::TensorProto::COMPLEX64) return "complex64";
  if (number == onnx::TensorProto::COMPLEX128) return "complex128";
  return fmt::format("number {}", number);
}

Result<Tensor> from_raw_data(TensorType type, std::string& raw) {
  if (raw.size() < kSmallestMoved || raw.size() != type.byte_size() || type.dtype == DType::kBool) {
    return tensor_from_bytes(std::move(type), std::as_bytes(std::span(raw)));
  }
  const auto owner = std::make_shared<const std::string>(std::move(raw));
  return Tensor(std::move(type), owner->data(), owner);
}

// A narrow type stands in the low bits of a wider integer, 16-bit floats as their bit patterns.
template <class T>
Result<Tensor> from_field(const TensorType& type, const RepeatedField<T>& field) {
  if (field.size() != type.size()) {
    return invalid("{} has {} elements, but {} are stored", to_string(type), type.size(), field.size());
  }
  const std::span<const T> values(field.data(), field.size());
  const size_t width = size_of(type.dtype);
  if (width == sizeof(T)) return Tensor::copy_of(type, std::as_bytes(values));

  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type));
  if constexpr (std::is_integral_v<T>) {
    const int64_t range = int64_t{1} << (8 * width);
    std::byte* next = tensor.mutable_data();
    for (const T stored : values) {
      const T value = type.dtype == DType::kBool ? stored != 0 : stored;
      // Writers differ on whether they extend the sign.
      if (std::cmp_less(value, -range / 2) || std::cmp_greater_equal(value, range)) {
        return invalid("it stores {}, which does not fit {}", value, name_of(type.dtype));
      }
      std::memcpy(next, &value, width);
      next += width;
    }
  }
  return tensor;
}

ExternalPlace place_of(const onnx::TensorProto& proto) {
  ExternalPlace place;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") place.location = entry.value();
    if (entry.key() == "offset") place.offset = entry.value();
    if (entry.key() == "length") place.length = entry.value();
  }
  return place;
}

// Numbers of under 8 bits share bytes, the first in the lowest bits.
TensorType stored_type(const TensorType& type) {
  if (bits_of(type.dtype) >= 8) return type;
  return {DType::kUint8, {(type.size() * bits_of(type.dtype) + 7) / 8}};
}

Result<Tensor> unpack(const TensorType& type, const Tensor& stored) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type));
  const int bits = bits_of(type.dtype);
  const int sign = type.dtype == DType::kInt4 || type.dtype == DType::kInt2 ? 1 << (bits - 1) : 0;
  const std::span<const uint8_t> bytes = stored.values<uint8_t>();
  size_t bit = 0;
  for (uint8_t& value : tensor.mutable_values<uint8_t>()) {
    if (bit % kBytesPerStopCheck == 0) CUELIGHT_TRY(check_stop());
    value = static_cast<uint8_t>((((bytes[bit / 8] >> bit % 8) & ((1 << bits) - 1)) ^ sign) - sign);
    bit += bits;
  }
  return tensor;
}

Result<Tensor> from_string_data(const TensorType& type, const onnx::TensorProto& proto) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL || !proto.raw_data().empty())
    return invalid("strings must be stored in string_data, and not as raw or external data");
  if (proto.string_data_size() != type.size()) {
    return invalid("{} has {} elements, but {} are stored", to_string(type), type.size(),
                   proto.string_data_size());
  }
  return string_tensor(type.shape,
                       std::vector<std::string_view>(proto.string_data().begin(), proto.string_data().end()));
}

Result<Tensor> take_stored(TensorType type, onnx::TensorProto& taken, ExternalData& external) {
  if (type.dtype == DType::kString) return from_string_data(type, taken);
  if (taken.data_location() == onnx::TensorProto::EXTERNAL)
    return external.read(std::move(type), place_of(taken));
  if (!taken.raw_data().empty()) return from_raw_data(std::move(type), *taken.mutable_raw_data());
  switch (type.dtype) {
    case DType::kFloat32:
      return from_field(type, taken.float_data());
    case DType::kFloat64:
      return from_field(type, taken.double_data());
    case DType::kInt64:
      return from_field(type, taken.int64_data());
    case DType::kUint32:
    case DType::kUint64:
      return from_field(type, taken.uint64_data());
    default:
      return from_field(type, taken.int32_data());
  }
}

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
  if (proto.elem_type() == onnx::SequenceProto::MAP) return take_map_sequence(proto, external);
  if (proto.elem_type() > onnx::SequenceProto::TENSOR)
    return unsupported("a sequence can hold only tensors or maps");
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

Result<DType> element_type(int64_t number) {
  if (const std::optional<DType> dtype = dtype_from_onnx(number)) return *dtype;
  if (number <= 0) return invalid("it has no element type");
  return unsupported("the element type {} is not supported", name_of_missing_type(number));
}

Result<Tensor> take_tensor(onnx::TensorProto& proto, ExternalData& external) {
  onnx::TensorProto taken = std::move(proto);
  if (taken.has_segment()) return unsupported("tensors that are stored in segments are not supported");
  CUELIGHT_ASSIGN(const DType dtype, element_type(taken.data_type()));
  const TensorType type{dtype, {taken.dims().begin(), taken.dims().end()}};
  CUELIGHT_TRY(check_limits(type));

  Result<Tensor> stored = take_stored(stored_type(type), taken, external);
  if (bits_of(dtype) >= 8) return stored;
  if (!stored) return within(fmt::format("the packed bytes of {}", to_string(type)), stored.error());
  return unpack(type, *stored);
}

Result<Tensor> stored_form(const Tensor& tensor) {
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) return tensor;
  CUELIGHT_ASSIGN(Tensor stored, Tensor::allocate(stored_type(tensor.type())));
  const std::span<uint8_t> bytes = stored.mutable_values<uint8_t>();
  std::ranges::fill(bytes, 0);
  size_t bit = 0;
  for (const uint8_t value : tensor.values<uint8_t>()) {
    bytes[bit / 8] |= (value & ((1 << bits) - 1)) << bit % 8;
    bit += bits;
  }
  return stored;
}

Result<NamedTensor> parse_tensor_proto(std::span<const std::byte> file,
                                       const std::filesystem::path& path) try {
  if (file.size() > kMaxProtobufBytes) return invalid("the file is past protobuf's limit of 2 GiB; use .npy");
  onnx::TensorProto proto;
  if (!proto.ParseFromArray(file.data(), static_cast<int>(file.size())) || !proto.has_data_type()) {
    return invalid("the file is truncated, or not an ONNX TensorProto");
  }
  // The elements of a SequenceProto or an OptionalProto have the field number of a tensor's segment.
  if (proto.has_segment())
    return unsupported("it holds a sequence, an optional or a segment, not a whole tensor");
  std::string name = proto.name();
  ExternalData external(path);
  CUELIGHT_ASSIGN(const Tensor taken, take_tensor(proto, external));
  CUELIGHT_ASSIGN(Tensor aligned, Tensor::copy_of(taken.type(), taken.bytes()));
  return NamedTensor{std::move(name), std::move(aligned)};
} catch (const std::bad_alloc&) {
  return unavailable("out of memory");
}

Result<std::string> tensor_proto_header(const NamedTensor& tensor) {
  onnx::TensorProto proto;
  for (const int64_t size : tensor.tensor.shape()) proto.add_dims(size);
  proto.set_data_type(static_cast<int>(tensor.tensor.dtype()));
  if (!tensor.name.empty()) proto.set_name(tensor.name);
  // raw_data is the last field, so the message ends with its length: 0, which the real one replaces.
  proto.set_raw_data("");
  std::string header = proto.SerializeAsString();
  header.pop_back();
  const size_t size = stored_type(tensor.tensor.type()).byte_size();
  std::array<uint8_t, 10> length{};
  header.append(length.data(),
                google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(size, length.data()));
  if (header.size() + size > kMaxProtobufBytes) {
    return unsupported("{} is past protobuf's limit of 2 GiB; use .npy", to_string(tensor.tensor.type()));
  }
  return header;
}

Status fill_tensor_proto(onnx::TensorProto& proto, const Tensor& tensor) {
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  if (tensor.dtype() == DType::kString) {
    for (const std::string_view text : strings_of(tensor)) proto.add_string_data(std::string(text));
    return {};
  }
  CUELIGHT_ASSIGN(const Tensor stored, stored_form(tensor));
  proto.set_raw_data(std::string(as_text(stored.bytes())));
  return {};
}

Result<std::string> serialized(const google::protobuf::MessageLite& proto) {
  if (proto.ByteSizeLong() > kMaxProtobufBytes) return unsupported("it is past protobuf's limit of 2 GiB");
  return proto.SerializeAsString();
}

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

Result<NamedTensor> parse_map_proto(std::span<const std::byte> file, const std::filesystem::path& path) try {
  ExternalData external(path);
  onnx::MapProto proto;
  CUELIGHT_TRY(parse_whole(file, proto));
  if (!proto.has_key_type()) return invalid("the file is truncated, or not an ONNX MapProto");
  CUELIGHT_ASSIGN(Tensor map, take_map(proto, external));
  return NamedTensor{proto.name(), std::move(map)};
} catch (const std::bad_alloc&) {
  return unavailable("out of memory");
}

Result<std::string> value_proto_bytes(const NamedTensor& value) {
  if (value.tensor.dtype() == DType::kMaps) return map_proto_bytes(value);
  if (value.tensor.dtype() == DType::kNothing) {
    onnx::OptionalProto proto;
    proto.set_name(value.name);
    return proto.SerializeAsString();
  }
  if (value.tensor.bytes().size() > kMaxProtobufBytes / 2)
    return unsupported("it is past the limit of 1 GiB for a sequence or strings in a .pb file");
  if (is_element_type(value.tensor.dtype())) {
    onnx::TensorProto proto;
    if (!value.name.empty()) proto.set_name(value.name);
    CUELIGHT_TRY(fill_tensor_proto(proto, value.tensor));
    return serialized(proto);
  }
  CUELIGHT_ASSIGN(const std::vector<Tensor> elements, unpack_sequence(value.tensor));
  onnx::SequenceProto proto;
  proto.set_name(value.name);
  proto.set_elem_type(onnx::SequenceProto::TENSOR);
  for (const Tensor& element : elements) CUELIGHT_TRY(fill_tensor_proto(*proto.add_tensor_values(), element));
  return serialized(proto);
}

}  // namespace cuelight
