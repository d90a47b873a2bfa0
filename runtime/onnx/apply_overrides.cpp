#include "cuelight/runtime/onnx/apply_overrides.h"

#include <onnx/onnx_pb.h>
#include <strings.h>

#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

Status fix_size(Dimension& dim, std::string_view name, int64_t size) {
  if (size < 0) return invalid("the size given for '{}' is negative", printable(name));
  if (dim.has_dim_value() && dim.dim_value() >= 0 && dim.dim_value() != size)
    return invalid("'{}' is given the size {}, but is fixed at {}", printable(name), size, dim.dim_value());
  dim.set_dim_value(size);
  return {};
}

Status fix_sizes(onnx::ValueInfoProto& port, const ModelOverrides& overrides) {
  if (!port.type().tensor_type().has_shape()) return {};
  for (Dimension& dim : *port.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
    const auto named = overrides.sizes_by_symbol.find(dim.dim_param());
    if (dim.has_dim_param() && named != overrides.sizes_by_symbol.end())
      CUELIGHT_TRY(fix_size(dim, named->first, named->second));
    for (const auto& [denotation, size] : overrides.sizes_by_denotation) {
      if (dim.has_denotation() && ::strcasecmp(denotation.c_str(), dim.denotation().c_str()) == 0)
        CUELIGHT_TRY(fix_size(dim, denotation, size));
    }
  }
  return {};
}

Status replace_initializer(onnx::TensorProto& initializer, const NamedTensor& given) {
  CUELIGHT_ASSIGN(const DType dtype, element_type(initializer.data_type()));
  const TensorType type{dtype, Shape(initializer.dims().begin(), initializer.dims().end())};
  if (given.tensor.type() != type) {
    return invalid("the value given for initializer '{}' is {}, but the model's is {}", printable(given.name),
                   to_string(given.tensor.type()), to_string(type));
  }
  initializer.Clear();
  CUELIGHT_TRY(fill_tensor_proto(initializer, given.tensor));
  initializer.set_name(given.name);
  return {};
}

// Exporters also keep weights in Constant nodes, and in subgraphs.
template <class Finder>
Status replace_initializers(onnx::GraphProto& graph, std::span<const NamedTensor> values, Finder& names) {
  const auto replace = [&](onnx::TensorProto& tensor, const std::string& name) {
    const std::optional<size_t> found = names.find(name);
    return found ? replace_initializer(tensor, values[*found]) : Status();
  };
  for (onnx::TensorProto& initializer : *graph.mutable_initializer())
    CUELIGHT_TRY(replace(initializer, initializer.name()));
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const bool is_replaced =
        node.op_type() == "Constant" && node.output_size() == 1 && names.find(node.output(0));
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) CUELIGHT_TRY(replace_initializers(*attribute.mutable_g(), values, names));
      if (!is_replaced) continue;
      if (!attribute.has_t())
        return unsupported("'{}' is a Constant's {}, which cannot be replaced", printable(node.output(0)),
                           printable(attribute.name()));
      CUELIGHT_TRY(replace(*attribute.mutable_t(), node.output(0)));
    }
  }
  return {};
}

}  // namespace

Status apply_overrides(onnx::GraphProto& graph, const ModelOverrides& overrides) {
  for (auto* ports : {graph.mutable_input(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& port : *ports) CUELIGHT_TRY(fix_sizes(port, overrides));
  }
  if (overrides.initializers.empty()) return {};
  NameFinder names(overrides.initializers, &NamedTensor::name);
  return replace_initializers(graph, overrides.initializers, names);
}

}  // namespace cuelight
