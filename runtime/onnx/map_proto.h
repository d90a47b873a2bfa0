#pragma once

#include "cuelight/runtime/tensor/maps.h"

// ONNX's MapProto, in which each value is a tensor of one element.

namespace onnx {
class MapProto;
class SequenceProto;
}  // namespace onnx

namespace cuelight {

class ExternalData;

// Both give a tensor of DType::kMaps. The maps of a sequence must have the same keys.
Result<Tensor> take_map(onnx::MapProto& proto, ExternalData& external);
Result<Tensor> take_map_sequence(onnx::SequenceProto& proto, ExternalData& external);

// A MapProto, or a SequenceProto of them.
Result<std::string> map_proto_bytes(const NamedTensor& named);

}  // namespace cuelight
