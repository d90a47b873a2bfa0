#include "cuelight/runtime/compiler/fusion/dataflow.h"

#include <utility>

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"

namespace cuelight {

Dataflow::Dataflow(const Graph& graph, Facts facts)
    : graph_(graph),
      facts_(std::move(facts)),
      producers_(facts_.size(), kNoOperation),
      readers_(facts_.size()) {
  Table<NodeId, bool> is_needed(graph.nodes.size());
  for (const NodeId node :
       needed_nodes(graph, [&](ValueId value) { return facts_[value].data.has_value(); })) {
    is_needed[node] = true;
    replace(operations_.add({}), {.main = node,
                                  .nodes = {node},
                                  .inputs = graph.nodes[node].inputs,
                                  .outputs = graph.nodes[node].outputs});
  }
  for (const GraphPort& output : graph.outputs) keep(output.value);
  // A node that these shapes do not need may lie in a later part, and then its input must be sent.
  for (const NodeId node : graph.nodes.ids()) {
    if (is_needed[node] || !reads_data(graph.nodes[node])) continue;
    for (const ValueId input : graph.nodes[node].inputs) {
      if (input != kNoValue) keep(input);
    }
  }
}

// Counted twice, so that such a reader is never taken for a sole user.
void Dataflow::keep(ValueId value) { readers_[value].count += 2; }

ValueId Dataflow::add_value(Fact fact) {
  producers_.add(kNoOperation);
  readers_.add({});
  return facts_.add(std::move(fact));
}

void Dataflow::replace(OperationId id, Operation operation) {
  count_reads(id, -1);
  operations_[id] = std::move(operation);
  count_reads(id, 1);
  for (const ValueId output : operations_[id].outputs) {
    if (output != kNoValue) producers_[output] = id;
  }
}

void Dataflow::count_reads(OperationId id, int change) {
  for (const ValueId input : operations_[id].inputs) {
    if (input == kNoValue) continue;
    readers_[input].count += change;
    readers_[input].id_sum += int64_t{change} * index_of(id);
  }
}

bool Dataflow::is(OperationId id, std::string_view op) const {
  if (id == kNoOperation) return false;
  const Operation& operation = operations_[id];
  return operation.may_fuse && operation.nodes.size() == 1 && operation.expansion.empty() &&
         node(id).op == op && std::holds_alternative<NodeForm>(operation.form) &&
         operation.outputs.size() == 1 && facts_[operation.outputs[0]].type.dtype == DType::kFloat32;
}

OperationId Dataflow::sole_user(ValueId value) const {
  return readers_[value].count == 1 ? static_cast<OperationId>(readers_[value].id_sum) : kNoOperation;
}

ValueId Dataflow::other_input(OperationId id, ValueId one) const {
  const std::vector<ValueId>& inputs = operations_[id].inputs;
  return inputs[0] == one ? inputs[1] : inputs[0];
}

std::optional<float> Dataflow::scalar(ValueId value) const {
  const std::optional<Tensor>& data = facts_[value].data;
  if (!data || data->dtype() != DType::kFloat32 || data->size() != 1) return std::nullopt;
  return data->values<float>()[0];
}

Result<ValueId> Dataflow::add_constant(const std::vector<double>& values) {
  CUELIGHT_ASSIGN(const Tensor tensor,
                  Tensor::of<float>({std::ssize(values)}, {values.begin(), values.end()}));
  return add_value({tensor.type(), tensor});
}

bool Dataflow::fuse(std::vector<OperationId> members, Operation fused) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());

  for (const OperationId member : members) count_reads(member, -1);
  const bool is_closed = std::ranges::all_of(members, [&](OperationId member) {
    const ValueId output = operations_[member].outputs[0];
    return output == fused.outputs[0] ||
           (readers_[output].count == 0 && !std::ranges::count(fused.inputs, output));
  });
  if (!is_closed) {
    for (const OperationId member : members) count_reads(member, 1);
    return false;
  }

  for (const OperationId member : members) {
    const Operation taken = std::exchange(operations_[member], {});
    fused.nodes.insert(fused.nodes.end(), taken.nodes.begin(), taken.nodes.end());
  }
  std::ranges::sort(fused.nodes);
  // The last member makes the output, and all inputs are there by then.
  operations_[members.back()] = std::move(fused);
  count_reads(members.back(), 1);
  return true;
}

void Dataflow::absorb(OperationId id, std::vector<OperationId> others, Operation fused) {
  fused.nodes = operations_[id].nodes;
  replace(id, std::move(fused));
  Operation& whole = operations_[id];
  std::erase(others, kNoOperation);
  std::ranges::sort(others, std::greater());  // Readers first.
  for (const OperationId other : others) {
    const Operation& part = operations_[other];
    if (other == id || part.nodes.size() != 1 || !part.expansion.empty()) continue;
    if (is_read(part.outputs[0]) && !std::ranges::count(whole.outputs, part.outputs[0])) continue;
    whole.nodes.push_back(part.nodes[0]);
    replace(other, {});
  }
  std::ranges::sort(whole.nodes);
}

}  // namespace cuelight
