#include "cuelight/runtime/onnx/graph_reader.h"

#include <unordered_map>
#include <unordered_set>

#include "cuelight/runtime/onnx/declarations.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int kFirstIrWithDefaults = 4;  // Before it, every initializer had to be listed as an input.
// A small file can ask for much of either. The first is some 150,000 nodes; a large language model has
// 10,000.
constexpr size_t kMostExpandedBytes = size_t{256} << 20;
constexpr size_t kMostDenseBytes = size_t{2} << 30;
constexpr size_t kBytesPerName = 256;  // About what a node or a tensor takes beside its text.

Failure within_named(std::string_view role, std::string_view name, const Error& error) {
  return within(fmt::format("{} '{}'", role, printable(name)), error);
}

// Leaves out the omitted operands at the end, except in a variadic list: Split counts its outputs.
int operand_count(const Names& names, Arity arity) {
  int count = names.size();
  while (arity.max != kVariadic && count > 0 && names[count - 1].empty()) --count;
  return count;
}

class OnnxReader {
 public:
  OnnxReader(OperatorSets& operators, ExternalData& external) : operators_(operators), external_(external) {}

  Result<Graph> read(onnx::ModelProto& model) && {
    onnx::GraphProto& proto = *model.mutable_graph();
    graph_.name = proto.name();
    const Caller caller{.opsets = operators_.opsets()};
    Scope scope{.caller = caller};
    CUELIGHT_TRY(read_initializers(proto, scope));
    for (const onnx::ValueInfoProto& info : proto.input()) {
      if (auto status = read_input(info, model.ir_version() >= kFirstIrWithDefaults, scope); !status)
        return within_named("input", info.name(), status.error());
    }
    CUELIGHT_TRY(read_nodes(*proto.mutable_node(), scope));
    if (proto.output().empty()) return invalid("the model has no outputs");
    CUELIGHT_ASSIGN(graph_.outputs, read_outputs(proto, scope));
    CUELIGHT_TRY(check_unreadable_weights());
    return std::move(graph_);
  }

 private:
  struct Scope;
  // An attribute, and the place whose names a subgraph in it means.
  struct Argument {
    onnx::AttributeProto* proto = nullptr;
    const Scope* scope = nullptr;
  };
  // The model, or one call of a function.
  struct Caller {
    const Opsets& opsets;
    std::string prefix;  // Of its nodes' and tensors' names. Only the model has none.
    std::unordered_map<std::string, Argument> arguments;
  };
  struct Scope {
    const Caller& caller;
    const Scope* outer = nullptr;
    BodyId body = kMainGraph;
    int depth = 0;
    std::string place;  // Of a subgraph: "<node>/<attribute>/".
    std::unordered_map<std::string, ValueId> ids;
    std::unordered_map<std::string, ValueId>
        call_outputs;  // A function's outputs, which its call has defined.
  };

  Status count_expansion(const Scope& scope, size_t bytes) {
    if (scope.caller.prefix.empty()) return {};
    expanded_bytes_ += kBytesPerName + scope.caller.prefix.size() + bytes;
    if (expanded_bytes_ <= kMostExpandedBytes) return expansion_charge_.cover(expanded_bytes_);
    return unsupported("the calls of its functions expand past the limit of {} MiB",
                       kMostExpandedBytes >> 20);
  }

  // Two subgraphs may use one name, but dumps and options tell tensors apart by theirs.
  std::string own_name(const Scope& scope, const std::string& name) {
    std::string own = scope.caller.prefix + name;
    if (names_.insert(own).second || scope.place.empty()) return own;
    own = scope.place + name;
    return names_.insert(own).second ? own : fmt::format("{}_{}", own, graph_.values.size());
  }

  Result<ValueId> define(Scope& scope, const std::string& name) {
    if (name.empty()) return invalid("a tensor has no name");
    CUELIGHT_TRY(check_stop());
    CUELIGHT_TRY(count_expansion(scope, name.size()));
    const auto output = scope.call_outputs.extract(name);
    const ValueId id = output ? output.mapped() : graph_.values.add({own_name(scope, name)});
    if (!scope.ids.try_emplace(name, id).second)
      return invalid("tensor '{}' is defined twice", printable(name));
    return id;
  }

  Status define_constant(Scope& scope, const std::string& name, Result<Tensor> tensor) {
    if (name.empty()) return {};  // No node can read it.
    // Of two initializers with one name, the later one counts, as in ONNX Runtime.
    CUELIGHT_ASSIGN(const ValueId id,
                    initializer_named(scope, name) ? find(scope, name) : define(scope, name));
    set_constant(id, tensor ? std::move(tensor) : within_named("initializer", name, tensor.error()));
    return {};
  }

  // A weight that cannot be read is an error only if the model uses it.
  void set_constant(ValueId id, Result<Tensor> tensor) {
    unreadable_.erase(id);
    if (!tensor) unreadable_.emplace(id, tensor.error());
    graph_.values[id].constant = std::move(tensor).value_or(Tensor());
  }

  Status check_unreadable_weights() {
    const auto check = [&](ValueId id) -> Status {
      const auto found = unreadable_.find(id);
      return found == unreadable_.end() ? Status() : Failure(found->second);
    };
    for (const Node& node : graph_.nodes) {
      for (const ValueId input : node.inputs) CUELIGHT_TRY(check(input));
    }
    for (const GraphPort& output : graph_.outputs) CUELIGHT_TRY(check(output.value));
    for (const auto& [id, error] : unreadable_) graph_.values[id].name.clear();  // No option can select it.
    return {};
  }

  static Result<ValueId> find(const Scope& innermost, const std::string& name) {
    if (name.empty()) return kNoValue;
    for (const Scope* scope = &innermost; scope; scope = scope->outer) {
      if (const auto found = scope->ids.find(name); found != scope->ids.end()) return found->second;
    }
    return invalid("tensor '{}' is not an input, an initializer or the output of any node", printable(name));
  }

  // Taking empties the message, and each call of a function reads the same ones.
  template <class Proto>
  Result<Tensor> tensor_of(Proto& proto) {
    if (const auto found = taken_.find(&proto); found != taken_.end()) return found->second;
    CUELIGHT_ASSIGN(Tensor tensor, take(proto));
    return taken_[&proto] = std::move(tensor);
  }
  Result<Tensor> take(onnx::TensorProto& proto) { return take_tensor(proto, external_); }
  Result<Tensor> take(onnx::SparseTensorProto& proto) {
    CUELIGHT_ASSIGN(const Tensor values, take(*proto.mutable_values()));
    CUELIGHT_ASSIGN(const Tensor indices, take(*proto.mutable_indices()));
    const TensorType type{values.dtype(), {proto.dims().begin(), proto.dims().end()}};
    CUELIGHT_TRY(check_limits(type));
    dense_bytes_ += type.byte_size();
    if (dense_bytes_ > kMostDenseBytes)
      return unsupported("made dense, the sparse tensors are past the limit of {} GiB",
                         kMostDenseBytes >> 30);
    return dense_tensor(type, values, indices);
  }

  Status read_initializers(onnx::GraphProto& proto, Scope& scope) {
    for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
      const std::string name = initializer.name();
      CUELIGHT_TRY(define_constant(scope, name, tensor_of(initializer)));
      initializer.set_name(name);
    }
    for (onnx::SparseTensorProto& initializer : *proto.mutable_sparse_initializer()) {
      const std::string name = initializer.values().name();
      CUELIGHT_TRY(define_constant(scope, name, tensor_of(initializer)));
      initializer.mutable_values()->set_name(name);
    }
    return {};
  }

  const Tensor* initializer_named(const Scope& scope, const std::string& name) const {
    const auto found = scope.ids.find(name);
    if (found == scope.ids.end() || !graph_.values[found->second].constant) return nullptr;
    return &*graph_.values[found->second].constant;
  }

  Status read_input(const onnx::ValueInfoProto& info, bool has_defaults, Scope& scope) {
    const Tensor* initializer = initializer_named(scope, info.name());
    if (initializer && (!has_defaults || unreadable_.contains(scope.ids.at(info.name())))) return {};
    CUELIGHT_ASSIGN(Port port, read_port(info));
    port.has_default = initializer != nullptr;
    if (initializer && !port.dtype) port.dtype = initializer->dtype();
    CUELIGHT_ASSIGN(const ValueId id, initializer ? find(scope, info.name()) : define(scope, info.name()));
    graph_.inputs.push_back({id, std::move(port)});
    return {};
  }

  Result<std::vector<GraphPort>> read_outputs(const onnx::GraphProto& proto, const Scope& scope) {
    std::vector<GraphPort> outputs;
    outputs.reserve(proto.output_size());
    for (const onnx::ValueInfoProto& info : proto.output()) {
      if (!scope.caller.prefix.empty()) CUELIGHT_TRY(count_expansion(scope, info.ByteSizeLong()));
      Result<Port> port = read_port(info);
      Result<ValueId> id = port ? find(scope, info.name()) : Failure(port.error());
      if (id == kNoValue) id = invalid("it is omitted, or has no name");
      if (!id) return within_named("output", info.name(), id.error());
      outputs.push_back({*id, std::move(*port)});
    }
    return outputs;
  }

  Status read_nodes(NodeProtos& protos, Scope& scope) {
    if (scope.depth > kMaxNesting) return nested_too_deeply();
    const auto naming = [&](const onnx::NodeProto& proto, const Status& status) -> Status {
      // The innermost node's name has those of the calls around it.
      if (status || std::exchange(is_named_, true)) return status;
      return within(describe({scope.caller.prefix + proto.name(), proto.op_type()}), status.error());
    };
    // All outputs come before any input, because the file need not be sorted.
    for (const onnx::NodeProto& proto : protos) {
      for (const std::string& output : proto.output()) {
        if (!output.empty()) CUELIGHT_TRY(naming(proto, define(scope, output).map([](ValueId) {})));
      }
    }
    for (onnx::NodeProto& proto : protos) CUELIGHT_TRY(naming(proto, read_node(proto, scope)));
    return {};
  }

  Result<std::vector<ValueId>> find_all(const Scope& scope, const Names& names, int count) {
    CUELIGHT_TRY(count_expansion(scope, names.size() * sizeof(std::string)));
    std::vector<ValueId> ids(count);
    for (int index = 0; index < count; ++index) {
      CUELIGHT_ASSIGN(ids[index], find(scope, names[index]));
    }
    return ids;
  }

  // It has no message where it refers to an attribute that the call leaves out.
  Result<Argument> resolve(onnx::AttributeProto& attribute, const Scope& scope) {
    CUELIGHT_TRY(count_expansion(scope, attribute.name().size()));
    if (attribute.ref_attr_name().empty()) return Argument{&attribute, &scope};
    if (scope.caller.prefix.empty())
      return within_named("attribute", attribute.name(),
                          {ErrorKind::kInvalid, "it refers to a function's attribute, outside any function"});
    const auto found = scope.caller.arguments.find(attribute.ref_attr_name());
    return found == scope.caller.arguments.end() ? Argument() : found->second;
  }

  Result<AttributeValue> read_attribute(onnx::AttributeProto& proto, const Scope& scope) {
    const auto as_value = [](const Tensor& tensor) { return AttributeValue(tensor); };
    if (proto.type() == onnx::AttributeProto::TENSOR) return tensor_of(*proto.mutable_t()).map(as_value);
    if (proto.type() == onnx::AttributeProto::SPARSE_TENSOR)
      return tensor_of(*proto.mutable_sparse_tensor()).map(as_value);
    // A small integer takes a byte in the file, and an empty string two.
    CUELIGHT_TRY(count_expansion(scope, sizeof(int64_t) * (proto.ByteSizeLong() + proto.strings_size())));
    return read_plain_attribute(proto);
  }

  Status read_node(onnx::NodeProto& proto, Scope& scope) {
    CUELIGHT_TRY(check_stop());
    CUELIGHT_TRY(count_expansion(scope, proto.name().size()));
    if (LocalFunction* function = operators_.function_of(proto)) return expand(proto, *function, scope);
    CUELIGHT_ASSIGN(Node node, operators_.outline(proto, scope.caller.opsets));
    node.name.insert(0, scope.caller.prefix);
    node.within = scope.body;
    const OpRule* rule = find_rule(node);
    CUELIGHT_ASSIGN(node.inputs, find_all(scope, proto.input(),
                                          operand_count(proto.input(), rule ? rule->inputs : Arity())));
    CUELIGHT_ASSIGN(node.outputs, find_all(scope, proto.output(),
                                           operand_count(proto.output(), rule ? rule->outputs : Arity())));
    // So is an input that the function's call leaves out.
    while (rule && rule->inputs.max != kVariadic && !node.inputs.empty() && node.inputs.back() == kNoValue)
      node.inputs.pop_back();

    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      CUELIGHT_ASSIGN(const Argument argument, resolve(attribute, scope));
      // Tools keep notes of their own in attributes that begin with two underscores. Optional's type is of no
      // use: nothing is nothing, of whatever type.
      if (!argument.proto || attribute.name().starts_with("__") ||
          (node.op == "Optional" && attribute.name() == "type"))
        continue;
      if (argument.proto->type() == onnx::AttributeProto::GRAPH) {
        CUELIGHT_TRY(read_body(attribute.name(), argument, scope, node));
        continue;
      }
      Result<AttributeValue> value = read_attribute(*argument.proto, scope);
      if (!value) {
        const Failure failed = within_named("attribute", attribute.name(), value.error());
        return node.op == kConstantOp ? define_constant_of(node, failed) : failed;
      }
      node.attributes.all.push_back({attribute.name(), std::move(*value)});
    }
    if (node.op != kConstantOp) {
      graph_.nodes.add(std::move(node));
      return {};
    }
    return define_constant_of(node, constant_of(node.attributes));
  }

  Status define_constant_of(const Node& node, Result<Tensor> tensor) {
    if (!node.inputs.empty() || node.outputs.size() != 1 || node.outputs[0] == kNoValue)
      return invalid("it must have no inputs and 1 output");
    set_constant(node.outputs[0], tensor ? std::move(tensor) : within(describe(node), tensor.error()));
    return {};
  }

  Status read_body(const std::string& name, const Argument& argument, const Scope& of_node, Node& node) {
    onnx::GraphProto& proto = *argument.proto->mutable_g();
    Body body{.id = BodyId{++body_count_}, .name = name};
    // A subgraph that is an argument of a function is expanded with it, wherever it was written.
    Caller caller{argument.scope->caller.opsets, of_node.caller.prefix, argument.scope->caller.arguments};
    CUELIGHT_TRY(count_expansion(of_node, caller.arguments.size() * kBytesPerName));
    Scope scope{caller, argument.scope, body.id, of_node.depth + 1,
                fmt::format("{}/{}/", printable(node.name), printable(name))};
    CUELIGHT_TRY(read_initializers(proto, scope));
    if (node.op == "Scan" || node.op == "SequenceMap")
      body.inputs.push_back(graph_.values.add({node.name + "/iteration"}));
    for (const onnx::ValueInfoProto& info : proto.input()) {
      if (initializer_named(scope, info.name())) continue;
      CUELIGHT_ASSIGN(body.inputs.emplace_back(), define(scope, info.name()));
    }
    if (node.op == "Loop" && !body.inputs.empty() &&
        proto.input(0).type().tensor_type().shape().dim_size() == 1) {
      // Some exporters declare the counter as a list of one, and rely on that.
      const ValueId listed = std::exchange(body.inputs[0], graph_.values.add({node.name + "/iteration"}));
      graph_.nodes.add({.name = scope.place + "counter",
                        .op = "Unsqueeze",
                        .opset = 11,
                        .inputs = {body.inputs[0]},
                        .outputs = {listed},
                        .attributes = {{{"axes", std::vector<int64_t>{0}}}},
                        .within = body.id});
    }
    if (node.op == "Loop" && proto.input_size() > 1 && proto.input(1).type().tensor_type().has_shape()) {
      const int64_t rank = proto.input(1).type().tensor_type().shape().dim_size();
      node.attributes.all.push_back({std::string(kConditionRank), rank});
    }
    CUELIGHT_TRY(read_nodes(*proto.mutable_node(), scope));
    CUELIGHT_ASSIGN(std::vector<GraphPort> outputs, read_outputs(proto, scope));
    for (GraphPort& output : outputs) {
      node.inputs.push_back(output.value);
      body.outputs.push_back(std::move(output.port));
    }
    node.bodies.push_back(std::move(body));
    return {};
  }

  Status expand(onnx::NodeProto& call, LocalFunction& function, const Scope& outer) {
    onnx::FunctionProto& proto = *function.proto;
    if (call.input_size() > proto.input_size() || call.output_size() > proto.output_size()) {
      return invalid("it has {} inputs and {} outputs, but the function has {} and {}", call.input_size(),
                     call.output_size(), proto.input_size(), proto.output_size());
    }
    Caller caller{function.opsets, outer.caller.prefix + call.name() + "/"};
    Scope scope{.caller = caller, .body = outer.body, .depth = outer.depth + 1};
    CUELIGHT_TRY(count_expansion(scope, (proto.input_size() + function.defaults.size()) * kBytesPerName));
    for (onnx::AttributeProto& attribute : *call.mutable_attribute()) {
      CUELIGHT_ASSIGN(const Argument argument, resolve(attribute, outer));
      if (argument.proto) caller.arguments.emplace(attribute.name(), argument);
    }
    for (onnx::AttributeProto& attribute : function.defaults)
      caller.arguments.emplace(attribute.name(), Argument{&attribute, &scope});

    CUELIGHT_ASSIGN(std::vector<ValueId> inputs, find_all(outer, call.input(), call.input_size()));
    inputs.resize(proto.input_size(), kNoValue);
    for (int index = 0; index < proto.input_size(); ++index) scope.ids[proto.input(index)] = inputs[index];
    CUELIGHT_ASSIGN(const std::vector<ValueId> outputs, find_all(outer, call.output(), call.output_size()));
    for (int index = 0; index < call.output_size(); ++index) {
      if (outputs[index] != kNoValue) scope.call_outputs.emplace(proto.output(index), outputs[index]);
    }
    CUELIGHT_TRY(read_nodes(*proto.mutable_node(), scope));

    // An output that is one of the function's inputs, or is listed twice, has no node yet.
    for (int index = 0; index < call.output_size(); ++index) {
      if (outputs[index] == kNoValue) continue;
      CUELIGHT_ASSIGN(const ValueId made, find(scope, proto.output(index)));
      if (made == outputs[index]) continue;
      graph_.nodes.add({.name = fmt::format("{}output_{}", caller.prefix, index),
                        .op = "Identity",
                        .opset = kIdentityOpset,
                        .inputs = {made},
                        .outputs = {outputs[index]},
                        .within = outer.body});
    }
    return {};
  }

  static constexpr int kIdentityOpset = 16;  // From which it takes any value.

  OperatorSets& operators_;
  ExternalData& external_;
  Graph graph_;
  std::unordered_set<std::string> names_;
  std::unordered_map<const void*, Tensor> taken_;
  std::unordered_map<ValueId, Error> unreadable_;
  uint32_t body_count_ = 0;
  size_t expanded_bytes_ = 0;
  MemoryCharge expansion_charge_;
  size_t dense_bytes_ = 0;
  bool is_named_ = false;  // Whether the error that is on its way out names a node.
};

}  // namespace

Result<Graph> read_graph(onnx::ModelProto& model, OperatorSets& operators, ExternalData& external) {
  return OnnxReader(operators, external).read(model);
}

}  // namespace cuelight
