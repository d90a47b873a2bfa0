#include "cuelight/runtime/onnx/import.h"

#include <onnx/onnx_pb.h>

#include <unordered_map>
#include <unordered_set>

#include "cuelight/runtime/graph/printable.h"
#include "cuelight/runtime/graph/sort_nodes.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/tensor/file_bytes.h"

namespace cuelight {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;

constexpr int kFirstIrWithDefaults = 4;  // Before it, every initializer had to be listed as an input.
constexpr int kOverloadField = 8;        // Of NodeProto; newer than some generated classes.
constexpr std::string_view kConstant = "Constant";

Failure within_named(std::string_view role, std::string_view name, const Error& error) {
  return within(fmt::format("{} '{}'", role, printable(name)), error);
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

Status parse_model(std::span<const std::byte> bytes, onnx::ModelProto& model) {
  CUELIGHT_TRY(expect_content(bytes));
  if (as_text(bytes).starts_with("PK\x03\x04")) {
    return invalid("not an ONNX model but a zip archive, such as a PyTorch checkpoint; unpack or export it");
  }
  if (bytes.size() > kMaxProtobufBytes) {
    return invalid(
        "not an ONNX model: it is past protobuf's limit of 2 GiB; larger weights must be external data");
  }
  const bool parsed = model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  // Writers put ir_version first, so even a failed parse has read it.
  if (model.ir_version() <= 0) return invalid("not an ONNX model");
  if (!parsed) return invalid("the file is truncated or corrupt, or not an ONNX model");
  if (!model.has_graph() || model.opset_import().empty()) {
    return invalid("the file is truncated, or not an ONNX model: it has no {}",
                   model.has_graph() ? "opset" : "graph");
  }
  return {};
}

// By domain, with "" for the default one. ONNX binds to the highest version that a model lists.
Result<std::unordered_map<std::string, int>> read_opsets(const onnx::ModelProto& model) {
  std::unordered_map<std::string, int> opsets;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (is_default_domain(opset.domain())) CUELIGHT_TRY(check_opset(opset.version()));
    int& version = opsets[is_default_domain(opset.domain()) ? "" : opset.domain()];
    version = static_cast<int>(std::clamp<int64_t>(opset.version(), version, INT_MAX));
  }
  return opsets;
}

bool has_overload(const onnx::NodeProto& node) {
  // The classes of ONNX 1.16 and later know the field.
  static const auto* const kKnown = onnx::NodeProto::descriptor()->FindFieldByNumber(kOverloadField);
  if (kKnown) return !onnx::NodeProto::GetReflection()->GetString(node, kKnown).empty();
  for (int index = 0; index < node.unknown_fields().field_count(); ++index) {
    const google::protobuf::UnknownField& field = node.unknown_fields().field(index);
    if (field.number() == kOverloadField &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        !field.length_delimited().empty()) {
      return true;
    }
  }
  return false;
}

// The model's nodes in the file's order, with only their names, operators and opsets.
Result<std::vector<Node>> outline_nodes(const onnx::ModelProto& model) {
  CUELIGHT_ASSIGN(auto opsets, read_opsets(model));
  std::unordered_set<std::string> functions;
  for (const onnx::FunctionProto& function : model.functions()) {
    if (is_default_domain(function.domain())) functions.insert(function.name());
  }
  std::unordered_set<std::string> names;
  for (const onnx::NodeProto& proto : model.graph().node()) names.insert(proto.name());

  std::vector<Node> nodes;
  for (const onnx::NodeProto& proto : model.graph().node()) {
    Node node{.name = proto.name(), .op = proto.op_type()};
    for (int attempt = 1; node.name.empty(); ++attempt) {
      std::string name = fmt::format("{}_{}", proto.op_type(), nodes.size());
      if (attempt > 1) name += fmt::format("_{}", attempt);
      if (names.insert(name).second) node.name = std::move(name);
    }
    if (node.op.empty()) return invalid("node '{}' has no operator", printable(node.name));
    if (is_default_domain(proto.domain())) {
      node.opset = opsets[""];
      if (node.opset == 0)
        return invalid("the model has no opset for ONNX's own operators; the file may be truncated");
      // The model's own definition must not be taken for ONNX's of the same name.
      if (functions.contains(node.op) || has_overload(proto)) node.op = "local function " + node.op;
    } else {
      node.opset = opsets[proto.domain()];
      node.op = proto.domain() + "." + node.op;
    }
    nodes.push_back(std::move(node));
  }
  return nodes;
}

std::map<std::string, std::string> read_metadata(const onnx::ModelProto& model) {
  std::string opsets;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    opsets += fmt::format("{}{}:{}", opsets.empty() ? "" : ",",
                          opset.domain().empty() ? "ai.onnx" : opset.domain(), opset.version());
  }
  std::map<std::string, std::string> metadata = {
      {"ir_version", std::to_string(model.ir_version())},
      {"opset_import", opsets},
      {"producer_name", model.producer_name()},
      {"producer_version", model.producer_version()},
      {"domain", model.domain()},
      {"model_version", model.has_model_version() ? std::to_string(model.model_version()) : ""},
      {"doc_string", model.doc_string()}};
  std::erase_if(metadata, [](const auto& entry) { return entry.second.empty(); });
  for (const onnx::StringStringEntryProto& entry : model.metadata_props())
    metadata[entry.key()] = entry.value();
  return metadata;
}

Dim read_dim(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value() && dim.dim_value() >= 0) return {dim.dim_value(), dim.dim_value()};
  // As a name, "?" would claim that all unknown sizes are equal.
  return {.symbol = dim.dim_param() == "?" ? "" : dim.dim_param()};
}

Result<Port> read_port(const onnx::ValueInfoProto& info) {
  const onnx::TypeProto& type = info.type();
  if (type.has_sequence_type()) return unsupported("sequences are not supported");
  if (type.has_optional_type()) return unsupported("optional types are not supported");
  if (type.has_map_type()) return unsupported("maps are not supported");
  if (type.has_sparse_tensor_type()) return unsupported("sparse tensors are not supported");
  if (type.has_opaque_type() || !type.unknown_fields().empty())
    return unsupported("its type is not a tensor");

  Port port{.name = info.name()};
  const onnx::TypeProto::Tensor& tensor = type.tensor_type();
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED) {
    CUELIGHT_ASSIGN(port.dtype, element_type(tensor.elem_type()));
  }
  if (tensor.has_shape()) {
    std::vector<Dim>& dims = port.dims.emplace();
    for (const onnx::TensorShapeProto::Dimension& dim : tensor.shape().dim()) dims.push_back(read_dim(dim));
  }
  return port;
}

Result<AttributeValue> take_attribute(onnx::AttributeProto& proto, ExternalData& external) {
  if (!proto.ref_attr_name().empty())
    return invalid("it refers to a function's attribute, outside any function");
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
    case onnx::AttributeProto::TENSOR: {
      CUELIGHT_ASSIGN(Tensor tensor, take_tensor(*proto.mutable_t(), external));
      return tensor;
    }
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
  if (const auto* value = attributes.find<float>("value_float")) return Tensor::of<float>({}, {*value});
  if (const auto* value = attributes.find<int64_t>("value_int")) return Tensor::of<int64_t>({}, {*value});
  if (const auto* list = attributes.find<std::vector<float>>("value_floats"))
    return Tensor::of({std::ssize(*list)}, *list);
  if (const auto* list = attributes.find<std::vector<int64_t>>("value_ints"))
    return Tensor::of({std::ssize(*list)}, *list);
  const std::string& name = attributes.all[0].name;
  if (name == "value_string" || name == "value_strings")
    return unsupported("the element type string is not supported");
  return invalid("attribute '{}' is unknown or has the wrong type", printable(name));
}

// Turns one GraphProto's names into ids, and takes its data.
class GraphReader {
 public:
  GraphReader(onnx::GraphProto& proto, ExternalData external)
      : proto_(proto), external_(std::move(external)) {}

  Result<Graph> read(std::vector<Node> outline, bool has_defaults) && {
    graph_.name = proto_.name();
    CUELIGHT_TRY(read_initializers());
    for (const onnx::ValueInfoProto& info : proto_.input()) {
      if (auto status = read_input(info, has_defaults); !status)
        return within_named("input", info.name(), status.error());
    }
    // All outputs come before any input, because the file need not be sorted.
    for (int index = 0; index < proto_.node_size(); ++index) {
      Node& node = outline[index];
      if (auto status = read_node(*proto_.mutable_node(index), node); !status)
        return within(describe(node), status.error());
    }
    for (int index = 0; index < proto_.node_size(); ++index) {
      Node& node = outline[index];
      if (node.op == kConstant) continue;
      if (auto status = read_node_inputs(proto_.node(index), node); !status)
        return within(describe(node), status.error());
      graph_.nodes.add(std::move(node));
    }
    if (proto_.output().empty()) return invalid("the model has no outputs");
    for (const onnx::ValueInfoProto& info : proto_.output()) {
      if (auto status = read_output(info); !status)
        return within_named("output", info.name(), status.error());
    }
    graph_.data_files = external_.paths();
    return std::move(graph_);
  }

 private:
  Result<ValueId> define(const std::string& name, std::optional<Tensor> constant = {}) {
    if (name.empty()) return invalid("a tensor has no name");
    const ValueId id = graph_.values.add({name, std::move(constant)});
    if (!ids_.try_emplace(name, id).second) return invalid("tensor '{}' is defined twice", printable(name));
    return id;
  }

  Result<ValueId> find(const std::string& name) const {
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
    return invalid("tensor '{}' is not an input, an initializer or the output of any node", printable(name));
  }

  Status read_initializers() {
    if (!proto_.sparse_initializer().empty()) {
      return unsupported("initializer '{}': sparse tensors are not supported",
                         printable(proto_.sparse_initializer(0).values().name()));
    }
    for (onnx::TensorProto& initializer : *proto_.mutable_initializer()) {
      const std::string name = initializer.name();
      Result<Tensor> tensor = take_tensor(initializer, external_);
      if (!tensor) return within_named("initializer", name, tensor.error());
      CUELIGHT_TRY(define(name, std::move(*tensor)));
    }
    return {};
  }

  Status read_input(const onnx::ValueInfoProto& info, bool has_defaults) {
    const auto found = ids_.find(info.name());
    const Tensor* initializer = nullptr;
    if (found != ids_.end()) {
      if (const std::optional<Tensor>& constant = graph_.values[found->second].constant)
        initializer = &*constant;
    }
    if (initializer && !has_defaults) return {};
    CUELIGHT_ASSIGN(Port port, read_port(info));
    port.has_default = initializer != nullptr;
    if (initializer && !port.dtype) port.dtype = initializer->dtype();
    CUELIGHT_ASSIGN(const ValueId id, initializer ? found->second : define(info.name()));
    graph_.inputs.push_back({id, std::move(port)});
    return {};
  }

  Status read_output(const onnx::ValueInfoProto& info) {
    CUELIGHT_ASSIGN(Port port, read_port(info));
    CUELIGHT_ASSIGN(const ValueId id, find(info.name()));
    graph_.outputs.push_back({id, std::move(port)});
    return {};
  }

  // Leaves out the omitted operands at the end, except in a variadic list: Split counts its outputs.
  static int operand_count(const Names& names, Arity arity) {
    int count = names.size();
    while (arity.max != kVariadic && count > 0 && names[count - 1].empty()) --count;
    return count;
  }

  Status read_node(onnx::NodeProto& proto, Node& node) {
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      Result<AttributeValue> value = take_attribute(attribute, external_);
      if (!value) return within_named("attribute", attribute.name(), value.error());
      node.attributes.all.push_back({attribute.name(), std::move(*value)});
    }
    if (node.op == kConstant) {
      if (operand_count(proto.input(), {}) != 0 || operand_count(proto.output(), {}) != 1) {
        return invalid("it must have no inputs and 1 output");
      }
      CUELIGHT_ASSIGN(Tensor constant, constant_of(node.attributes));
      CUELIGHT_TRY(define(proto.output(0), std::move(constant)));
      return {};
    }
    node.outputs.assign(operand_count(proto.output(), find_rule(node.op)->outputs), kNoValue);
    for (int index = 0; index < std::ssize(node.outputs); ++index) {
      if (proto.output(index).empty()) continue;
      CUELIGHT_ASSIGN(node.outputs[index], define(proto.output(index)));
    }
    return {};
  }

  Status read_node_inputs(const onnx::NodeProto& proto, Node& node) const {
    node.inputs.assign(operand_count(proto.input(), find_rule(node.op)->inputs), kNoValue);
    for (int index = 0; index < std::ssize(node.inputs); ++index) {
      if (proto.input(index).empty()) continue;
      CUELIGHT_ASSIGN(node.inputs[index], find(proto.input(index)));
    }
    return {};
  }

  onnx::GraphProto& proto_;
  ExternalData external_;
  Graph graph_;
  std::unordered_map<std::string, ValueId> ids_;
};

}  // namespace

Result<Graph> import_onnx(std::span<const std::byte> bytes, const std::filesystem::path& path,
                          const SuppliedFiles& supplied) try {
  onnx::ModelProto model;
  CUELIGHT_TRY(parse_model(bytes, model));
  CUELIGHT_ASSIGN(std::vector<Node> outline, outline_nodes(model));
  // Operators come first: the types and attributes that cannot be read mostly belong to unsupported ones.
  std::vector<Node> computing = outline;
  std::erase_if(computing, [](const Node& node) { return node.op == kConstant; });
  CUELIGHT_TRY(check_supported(computing));

  const bool has_defaults = model.ir_version() >= kFirstIrWithDefaults;
  CUELIGHT_ASSIGN(Graph graph, GraphReader(*model.mutable_graph(), ExternalData(path, supplied))
                                   .read(std::move(outline), has_defaults));
  graph.metadata = read_metadata(model);
  CUELIGHT_TRY(sort_nodes(graph));
  CUELIGHT_TRY(check_graph(graph));
  return graph;
} catch (const std::bad_alloc&) {
  return unavailable("out of memory while reading the model");
}

}  // namespace cuelight
