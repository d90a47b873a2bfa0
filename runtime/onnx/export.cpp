#include "cuelight/runtime/onnx/export.h"

#include <onnx/onnx_pb.h>

#include <array>
#include <set>
#include <unordered_map>

#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/random/random.h"
#include "cuelight/runtime/plan/plan.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/parse_integer.h"

namespace cuelight {
namespace {

constexpr size_t kMostInlineBytes = size_t{1} << 30;  // Half of protobuf's limit.
constexpr size_t kLeastExternalBytes = 1024;          // Shape inference reads only what is in the model.
constexpr std::string_view kOwnPrefix = "cuelight.";
constexpr int kOpsetOfAxesAsInput = 13;

std::string domain_of(const Node& node) {
  const size_t dot = node.op.rfind('.');
  return dot == std::string::npos ? "" : node.op.substr(0, dot);
}

// Import and the options add nodes of some operators, at opsets of their own.
std::map<std::string, int> opsets_for(const Graph& graph) {
  constexpr std::array<std::string_view, 4> kMayBeAdded = {"Cast", "Identity", "Slice", "Unsqueeze"};
  std::map<std::string, int> opsets;
  std::optional<int> oldest_added;
  for (const Node& node : graph.nodes) {
    if (std::ranges::count(kMayBeAdded, node.op) > 0) {
      oldest_added = std::min(node.opset, oldest_added.value_or(node.opset));
    } else {
      int& opset = opsets[domain_of(node)];
      opset = std::max(opset, node.opset);
    }
  }
  opsets.try_emplace("", oldest_added.value_or(kOpsetOfAxesAsInput));
  return opsets;
}

void declare_port(onnx::ValueInfoProto& out, const std::string& name, const Port& port) {
  out.set_name(name);
  if (!port.dtype) return;
  onnx::TypeProto* type = out.mutable_type();
  if (port.is_optional) type = type->mutable_optional_type()->mutable_elem_type();
  if (port.is_sequence) type = type->mutable_sequence_type()->mutable_elem_type();
  if (port.map_keys) {
    type->mutable_map_type()->set_key_type(static_cast<int>(*port.map_keys));
    type = type->mutable_map_type()->mutable_value_type();
  }
  type->mutable_tensor_type()->set_elem_type(static_cast<int>(*port.dtype));
  if (!port.dims) return;
  onnx::TensorShapeProto& shape = *type->mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : *port.dims) {
    auto& size = *shape.add_dim();
    if (dim.is_fixed()) {
      size.set_dim_value(dim.min);
    } else if (!dim.symbol.empty()) {
      size.set_dim_param(dim.symbol);
    }
  }
}

Status write_onnx_attribute(onnx::AttributeProto& out, const Attribute& attribute) {
  using Proto = onnx::AttributeProto;
  constexpr std::array kTypes = {Proto::INT,    Proto::FLOAT,   Proto::STRING, Proto::INTS,
                                 Proto::FLOATS, Proto::STRINGS, Proto::TENSOR};
  const AttributeValue& value = attribute.value;
  out.set_name(attribute.name);
  out.set_type(kTypes[value.index()]);
  if (const auto* integer = std::get_if<int64_t>(&value)) out.set_i(*integer);
  if (const auto* real = std::get_if<float>(&value)) out.set_f(*real);
  if (const auto* text = std::get_if<std::string>(&value)) out.set_s(*text);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value))
    out.mutable_ints()->Add(list->begin(), list->end());
  if (const auto* list = std::get_if<std::vector<float>>(&value))
    out.mutable_floats()->Add(list->begin(), list->end());
  if (const auto* list = std::get_if<std::vector<std::string>>(&value))
    out.mutable_strings()->Add(list->begin(), list->end());
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor ? fill_tensor_proto(*out.mutable_t(), *tensor) : Status();
}

class OnnxWriter {
 public:
  OnnxWriter(const Graph& graph, const std::filesystem::path& path) : graph_(graph), path_(path) {
    for (const Node& node : graph.nodes) nodes_of_[node.within].push_back(&node);
  }

  Status write() {
    write_header();
    onnx::GraphProto& out = *model_.mutable_graph();
    out.set_name(graph_.name.empty() ? "model" : graph_.name);
    for (const GraphPort& input : graph_.inputs)
      declare_port(*out.add_input(), name(input.value), input.port);
    for (const GraphPort& output : graph_.outputs)
      declare_port(*out.add_output(), name(output.value), output.port);
    CUELIGHT_TRY(write_constants());
    CUELIGHT_TRY(write_nodes(kMainGraph, out));
    CUELIGHT_ASSIGN(const std::string text, serialized(model_));
    if (!external_.empty()) CUELIGHT_TRY(write_file(data_path(), block_.pieces()));
    return write_file(path_, std::array{std::as_bytes(std::span(text))});
  }

 private:
  std::string name(ValueId value) const { return value == kNoValue ? "" : graph_.values[value].name; }
  std::filesystem::path data_path() const { return path_.string() + ".data"; }

  void write_header() {
    constexpr int64_t kFirstIrWithoutListedWeights = 4;
    constexpr int64_t kUsualIr = 10;
    model_.set_ir_version(kUsualIr);
    model_.set_producer_name("cuelight");
    constexpr std::array<std::string_view, 6> kFields = {"opset_import", "producer_name", "producer_version",
                                                         "domain",       "model_version", "graph_doc_string"};
    for (const auto& [key, value] : graph_.metadata) {
      if (key == "ir_version") {
        model_.set_ir_version(
            std::max(parse_integer<int64_t>(value).value_or(kUsualIr), kFirstIrWithoutListedWeights));
      } else if (key == "doc_string") {
        model_.set_doc_string(value);
      } else if (std::ranges::count(kFields, key) == 0 && !key.starts_with(kOwnPrefix)) {
        onnx::StringStringEntryProto& entry = *model_.add_metadata_props();
        entry.set_key(key);
        entry.set_value(value);
      }
    }
    for (const auto& [domain, version] : opsets_) {
      onnx::OperatorSetIdProto& opset = *model_.add_opset_import();
      opset.set_domain(domain);
      opset.set_version(version);
    }
  }

  Status write_constants() {
    std::set<ValueId> used;
    for (const Node& node : graph_.nodes) used.insert(node.inputs.begin(), node.inputs.end());
    for (const auto* ports : {&graph_.inputs, &graph_.outputs}) {
      for (const GraphPort& port : *ports) used.insert(port.value);
    }
    std::erase_if(used, [&](ValueId id) { return id == kNoValue || !graph_.values[id].constant; });
    size_t bytes = 0;
    for (const ValueId id : used) bytes += graph_.values[id].constant->bytes().size();
    has_data_file_ = bytes > kMostInlineBytes;
    for (const ValueId id : used) {
      const Tensor& constant = *graph_.values[id].constant;
      if (!is_element_type(constant.dtype()))
        return unsupported("the constant '{}' is no tensor, so ONNX cannot hold it", name(id));
      if (!is_unrounded(constant.dtype())) {
        CUELIGHT_TRY(add_initializer(name(id), constant));
        continue;
      }
      const std::string wide = name(id) + "/unrounded";
      CUELIGHT_TRY(add_initializer(wide, constant.reinterpreted(DType::kFloat32)));
      CUELIGHT_TRY(
          write_onnx_attribute(*add_copy("Cast", wide, name(id), *model_.mutable_graph()).add_attribute(),
                               {"to", static_cast<int64_t>(rounded(constant.dtype()))}));
    }
    return {};
  }

  Status add_initializer(const std::string& own_name, const Tensor& tensor) {
    onnx::TensorProto& out = *model_.mutable_graph()->add_initializer();
    out.set_name(own_name);
    if (!has_data_file_ || tensor.dtype() == DType::kString || tensor.bytes().size() < kLeastExternalBytes)
      return fill_tensor_proto(out, tensor);
    CUELIGHT_ASSIGN(const Tensor stored, stored_form(tensor));
    external_.push_back(stored);
    out.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
    out.set_data_type(static_cast<int>(tensor.dtype()));
    out.set_data_location(onnx::TensorProto::EXTERNAL);
    const std::map<std::string, std::string> place = {{"location", data_path().filename()},
                                                      {"offset", std::to_string(block_.add(stored.bytes()))},
                                                      {"length", std::to_string(stored.bytes().size())}};
    for (const auto& [key, value] : place) {
      onnx::StringStringEntryProto& entry = *out.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return {};
  }

  static onnx::NodeProto& add_copy(const char* op, const std::string& from, const std::string& to,
                                   onnx::GraphProto& graph) {
    onnx::NodeProto& node = *graph.add_node();
    node.set_name(to);
    node.set_op_type(op);
    node.add_input(from);
    node.add_output(to);
    return node;
  }

  Status write_nodes(BodyId body, onnx::GraphProto& out) {
    for (const Node* node : nodes_of_[body]) {
      if (const Status written = write_node(*node, *out.add_node()); !written)
        return within(describe(*node), written.error());
    }
    return {};
  }

  Status write_node(const Node& node, onnx::NodeProto& out) {
    if (node.op.starts_with(kOwnPrefix) || node.attributes.find<int64_t>(kIsPiece))
      return unsupported("cuelight has added it to the model, and ONNX has nothing like it");
    if (node.op == "Optional" && node.inputs.empty())
      return unsupported("the type of an empty optional is not kept");
    out.set_name(node.name);
    out.set_domain(domain_of(node));
    out.set_op_type(node.op.substr(node.op.rfind('.') + 1));
    for (const ValueId input : node.own_inputs()) out.add_input(name(input));
    for (const ValueId output : node.outputs) out.add_output(name(output));
    for (const Attribute& attribute : node.attributes.all) {
      if (node.op == "Unsqueeze" && opsets_.at("") >= kOpsetOfAxesAsInput) {
        const std::vector<int64_t> list = node.attributes.integers("axes");
        CUELIGHT_ASSIGN(const Tensor axes, Tensor::of({std::ssize(list)}, list));
        out.add_input(name(node.outputs[0]) + "/axes");
        CUELIGHT_TRY(add_initializer(out.input(1), axes));
      } else if (!attribute.name.starts_with(kOwnPrefix)) {
        CUELIGHT_TRY(write_onnx_attribute(*out.add_attribute(), attribute));
      }
    }
    for (const Body& body : node.bodies) {
      onnx::AttributeProto& attribute = *out.add_attribute();
      attribute.set_name(body.name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      CUELIGHT_TRY(write_body(node, body, *attribute.mutable_g()));
    }
    return {};
  }

  Status write_body(const Node& owner, const Body& body, onnx::GraphProto& out) {
    out.set_name(body.name);
    const bool is_loop = owner.op == "Loop";
    // Only a Loop's counter is in ONNX. The types of the other inputs follow from the node's.
    for (size_t index = is_loop ? 0 : 1; index < body.inputs.size(); ++index) {
      Port port;
      if (is_loop && index < 2) {
        const int64_t rank = index == 0 ? 0 : owner.attributes.integer(kConditionRank, 0);
        port = {.dtype = index == 0 ? DType::kInt64 : DType::kBool, .dims = std::vector<Dim>(rank, {1, 1})};
      }
      declare_port(*out.add_input(), name(body.inputs[index]), port);
    }
    CUELIGHT_TRY(write_nodes(body.id, out));
    std::set<ValueId> given;
    for (size_t index = 0; index < body.outputs.size(); ++index) {
      const ValueId value = owner.outputs_of(body)[index];
      std::string own_name = name(value);
      // Each output of a subgraph needs a node of its own there.
      if (producers_[value] == kNoNode || graph_.nodes[producers_[value]].within != body.id ||
          !given.insert(value).second) {
        own_name += fmt::format("/body_{}_output_{}", index_of(body.id), index);
        add_copy("Identity", name(value), own_name, out);
      }
      declare_port(*out.add_output(), own_name, body.outputs[index]);
    }
    return {};
  }

  const Graph& graph_;
  const std::filesystem::path& path_;
  const std::map<std::string, int> opsets_ = opsets_for(graph_);
  const Table<ValueId, NodeId> producers_ = find_producers(graph_);
  std::unordered_map<BodyId, std::vector<const Node*>> nodes_of_;
  onnx::ModelProto model_;
  bool has_data_file_ = false;
  std::vector<Tensor> external_;  // They own the block's pieces.
  WeightBlock block_;
};

}  // namespace

Graph without_random_keys(Graph graph) {
  for (Node& node : graph.nodes) {
    if (!rule_of(node).is_random) continue;
    const bool has_no_input = node.op == "RandomNormal" || node.op == "RandomUniform";
    node.inputs.resize(
        std::min(node.inputs.size(), node.op == "Dropout" ? kDropoutInputs : size_t{!has_no_input}));
  }
  if (const std::optional<size_t> seed = find_seed_input(graph))
    graph.inputs.erase(graph.inputs.begin() + *seed);
  return graph;
}

Status export_onnx(const Graph& graph, const std::filesystem::path& path) {
  return OnnxWriter(graph, path).write();
}

}  // namespace cuelight
