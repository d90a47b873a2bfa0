#include "cuelight/runtime/compiler/choose_forms.h"

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

Status fuse(Dataflow& flow) {
  // Whole patterns go first, so that an epilogue does not take their first node.
  for (const OperationId id : flow.operations().ids()) {
    CUELIGHT_TRY(check_stop());
    fuse_activation(flow, id);
    fuse_layer_norm(flow, id);
    fuse_attention(flow, id);
    fuse_channel_shuffle(flow, id);
  }
  for (const OperationId id : flow.operations().ids()) {
    CUELIGHT_TRY(check_stop());
    CUELIGHT_TRY(fuse_epilogue(flow, id));
  }
  return {};
}

std::vector<ValueId> present_values(std::vector<ValueId> values) {
  std::erase(values, kNoValue);
  return values;
}

// Moves the operations of an expansion into the operation that they compute, with the ids of its dataflow.
class ExpansionSplicer {
 public:
  ExpansionSplicer(Dataflow& outer, OperationId id, RetypedValues& retyped, Dataflow& inner)
      : outer_(outer),
        owner_(outer.operations()[id]),
        retyped_(retyped),
        inner_(inner),
        outer_ids_(inner.facts().size(), kNoValue) {}

  Status splice(const Graph& graph) {
    const std::vector<ValueId> inputs = present_values(owner_.inputs);
    for (size_t port = 0; port < inputs.size(); ++port) outer_ids_[graph.inputs[port].value] = inputs[port];

    const std::vector<ValueId> outputs = present_values(owner_.outputs);
    std::vector<Operation> copies;
    for (size_t port = 0; port < outputs.size(); ++port) {
      const ValueId value = graph.outputs[port].value;
      if (inner_.fact(value).type != outer_.fact(outputs[port]).type) {
        return failure(ErrorKind::kInternal, "its expansion gives {} in place of {}",
                       to_string(inner_.fact(value).type), to_string(outer_.fact(outputs[port]).type));
      }
      if (outer_ids_[value] == kNoValue && is_written(value)) {
        outer_ids_[value] = outputs[port];
      } else {
        copies.push_back({.form = CopyForm{}, .inputs = {value}, .outputs = {outputs[port]}});
      }
    }

    for (const OperationId id : inner_.operations().ids()) {
      const Operation& operation = inner_[id];
      if (operation.nodes.empty()) continue;
      if (operation.expansion.empty()) append(operation, std::make_shared<const Node>(inner_.node(id)));
      for (const Operation& nested : operation.expansion) append(nested, nested.inner);
    }
    for (Operation& copy : copies) {
      copy.inputs[0] = outer_id(copy.inputs[0]);
      copy.inner = std::make_shared<const Node>(Node{.name = graph.name, .op = "Identity"});
      owner_.expansion.push_back(std::move(copy));
    }
    return {};
  }

 private:
  // Whether a step of the expansion writes its bytes. Observers need the node to have one.
  bool is_written(ValueId value) const {
    for (;;) {
      const OperationId id = inner_.producer(value);
      if (id == kNoOperation || inner_.fact(value).data) return false;
      const Operation& operation = inner_[id];
      if (!std::holds_alternative<NodeForm>(operation.form) || !rule_of(inner_.node(id)).is_view ||
          operation.outputs.size() > 1)
        return true;
      value = operation.inputs[0];
    }
  }

  void append(Operation operation, std::shared_ptr<const Node> node) {
    operation.inner = std::move(node);
    for (std::vector<ValueId>* operands : {&operation.inputs, &operation.outputs}) {
      for (ValueId& value : *operands) value = outer_id(value);
    }
    owner_.expansion.push_back(std::move(operation));
  }

  ValueId outer_id(ValueId value) {
    if (value == kNoValue) return kNoValue;
    if (outer_ids_[value] != kNoValue) return outer_ids_[value];
    const Fact& fact = inner_.fact(value);
    const ValueId id = outer_ids_[value] = outer_.add_value(fact);
    // A reshaped weight is still that weight, which is packed once and found by its address.
    for (const ValueId input : present_values(owner_.inputs)) {
      const std::optional<Tensor>& data = outer_.fact(input).data;
      if (!fact.data || !data || data->size() == 0 || data->data() != fact.data->data()) continue;
      const auto original = retyped_.originals.find(input);
      retyped_.originals.emplace(id, original == retyped_.originals.end() ? input : original->second);
    }
    return id;
  }

  Dataflow& outer_;
  Operation& owner_;
  RetypedValues& retyped_;
  Dataflow& inner_;
  Table<ValueId, ValueId> outer_ids_;
};

// A message names only the user's node, as the model has no other.
Failure without_inner_node(const Graph& expansion, Error error) {
  for (const Node& node : expansion.nodes) {
    const std::string prefix = describe(node) + ": ";
    if (error.message.starts_with(prefix)) error.message.erase(0, prefix.size());
  }
  return Failure(std::move(error));
}

Status expand_operation(Dataflow& flow, OperationId id, bool may_fuse, const Target& target,
                        RetypedValues& retyped) {
  const std::vector<const Fact*> inputs = facts_of(flow[id].inputs, flow.facts());
  CUELIGHT_ASSIGN(const Graph graph, expansion_of({flow.node(id), inputs}));
  Signature signature;
  for (const Fact* input : inputs) {
    if (input) signature.emplace_back(*input);
  }
  Result<Facts> facts = infer_graph(graph, signature, Rounding::kEachNode, target.evaluate);
  if (!facts) return without_inner_node(graph, facts.error());
  Dataflow inner(graph, std::move(*facts));
  RetypedValues nested;
  CUELIGHT_TRY(choose_forms(inner, may_fuse, target, nested));
  return ExpansionSplicer(flow, id, retyped, inner).splice(graph);
}

}  // namespace

Status choose_forms(Dataflow& flow, bool may_fuse, const Target& target, RetypedValues& retyped) {
  if (may_fuse) {
    if (target.kind == DeviceKind::kCpu) CUELIGHT_TRY(fuse_quantized(flow, target.evaluate));
    CUELIGHT_TRY(fuse(flow));
  } else {
    for (Operation& operation : flow.operations()) operation.form = NodeForm{.is_literal = true};
  }
  for (const OperationId id : flow.operations().ids()) {
    if (flow[id].nodes.empty() || !rule_of(flow.node(id)).expand) continue;
    CUELIGHT_TRY(check_stop());
    if (const Status expanded = expand_operation(flow, id, may_fuse, target, retyped); !expanded)
      return within(describe(flow.node(id)), expanded.error());
  }
  return {};
}

}  // namespace cuelight
