#include "cuelight/runtime/onnx/map_proto.h"

#include <onnx/onnx-data_pb.h>

#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/tensor/gather_elements.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

constexpr int64_t kMostMapProtoEntries = 10'000'000;  // Each is a message, of some 300 bytes in memory.

// The values of some maps, gathered into one tensor.
class MapProtoValues {
 public:
  Status add(onnx::MapProto& map, ExternalData& external) {
    onnx::SequenceProto& values = *map.mutable_values();
    const int keys = map.key_type() == onnx::TensorProto::STRING ? map.string_keys_size() : map.keys_size();
    if (values.tensor_values_size() != keys)
      return invalid("a map has {} keys, and {} values that are tensors", keys, values.tensor_values_size());
    for (onnx::TensorProto& proto : *values.mutable_tensor_values()) {
      CUELIGHT_ASSIGN(const Tensor value, take_tensor(proto, external));
      if (value.size() != 1 || value.dtype() != dtype_.value_or(value.dtype()))
        return unsupported("a map's values must be single numbers or strings, of one type");
      dtype_ = value.dtype();
      if (dtype_ == DType::kString) {
        texts_.emplace_back(string_at(value, 0));
      } else {
        numbers_.insert(numbers_.end(), value.bytes().begin(), value.bytes().end());
      }
    }
    return {};
  }

  // A file that has no values does not say their type.
  Result<Tensor> joined(Shape shape) const {
    if (dtype_ == DType::kString) return string_tensor(std::move(shape), texts_);
    return Tensor::copy_of({dtype_.value_or(DType::kFloat32), std::move(shape)}, numbers_);
  }

 private:
  std::optional<DType> dtype_;
  std::vector<std::string> texts_;
  std::vector<std::byte> numbers_;
};

Result<Tensor> keys_of_map_proto(const onnx::MapProto& map) {
  if (map.key_type() != onnx::TensorProto::STRING)
    return Tensor::of<int64_t>({map.keys_size()}, {map.keys().begin(), map.keys().end()});
  return string_tensor({map.string_keys_size()},
                       std::vector<std::string_view>(map.string_keys().begin(), map.string_keys().end()));
}

Status fill_map_proto(onnx::MapProto& proto, const Maps& maps, int64_t row) {
  proto.set_key_type(static_cast<int>(maps.keys.dtype()));
  onnx::SequenceProto& values = *proto.mutable_values();
  values.set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t key = 0, count = maps.keys.size(); key < count; ++key) {
    if (maps.keys.dtype() == DType::kString) {
      proto.add_string_keys(std::string(string_at(maps.keys, key)));
    } else {
      proto.add_keys(maps.keys.values<int64_t>()[key]);
    }
    const int64_t index = row * count + key;
    CUELIGHT_ASSIGN(const Tensor value, gather_elements(maps.values, {}, {&index, 1}));
    CUELIGHT_TRY(fill_tensor_proto(*values.add_tensor_values(), value));
  }
  return {};
}

}  // namespace

Result<Tensor> take_map(onnx::MapProto& proto, ExternalData& external) {
  MapProtoValues values;
  CUELIGHT_TRY(values.add(proto, external));
  Maps maps;
  CUELIGHT_ASSIGN(maps.keys, keys_of_map_proto(proto));
  CUELIGHT_ASSIGN(maps.values, values.joined(maps.keys.shape()));
  return pack_maps(maps);
}

Result<Tensor> take_map_sequence(onnx::SequenceProto& proto, ExternalData& external) {
  const onnx::MapProto none;
  const onnx::MapProto& first = proto.map_values_size() > 0 ? proto.map_values(0) : none;
  MapProtoValues values;
  for (onnx::MapProto& map : *proto.mutable_map_values()) {
    if (map.key_type() != first.key_type() || !std::ranges::equal(map.keys(), first.keys()) ||
        !std::ranges::equal(map.string_keys(), first.string_keys()))
      return unsupported("the maps of a sequence must have the same keys, in the same order");
    CUELIGHT_TRY(values.add(map, external));
  }
  Maps maps;
  CUELIGHT_ASSIGN(maps.keys, keys_of_map_proto(first));
  CUELIGHT_ASSIGN(maps.values, values.joined({proto.map_values_size(), maps.keys.size()}));
  return pack_maps(maps);
}

Result<std::string> map_proto_bytes(const NamedTensor& named) {
  CUELIGHT_ASSIGN(const Maps maps, unpack_sorted_maps(named.tensor));
  if (std::max(maps.values.size(), maps.count()) > kMostMapProtoEntries)
    return unsupported("the maps are past the limit of {} entries for a .pb file", kMostMapProtoEntries);
  if (!maps.is_sequence()) {
    onnx::MapProto proto;
    proto.set_name(named.name);
    CUELIGHT_TRY(fill_map_proto(proto, maps, 0));
    return serialized(proto);
  }
  if (maps.count() * maps.keys.bytes().size() > kMaxProtobufBytes)
    return unsupported("the maps are past protobuf's limit of 2 GiB; use .npy");
  onnx::SequenceProto proto;
  proto.set_name(named.name);
  proto.set_elem_type(onnx::SequenceProto::MAP);
  for (int64_t row = 0; row < maps.count(); ++row)
    CUELIGHT_TRY(fill_map_proto(*proto.add_map_values(), maps, row));
  return serialized(proto);
}

}  // namespace cuelight
