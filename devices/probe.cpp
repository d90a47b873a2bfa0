#include "cuelight/devices/probe.h"

#include "cuelight/runtime/compiler/evaluate.h"

namespace cuelight {

NodesByStep::NodesByStep(const Program& program)
    : after(program.steps.size()), producers(program.graph->values.size(), kNoNode) {
  const Graph& graph = *program.graph;
  Table<NodeId, std::vector<NodeId>*> node_lists(graph.nodes.size());
  for (const StepId step : program.steps.ids()) {
    for (const NodeId node : program.steps[step].nodes) node_lists[node] = &after[step];
  }
  Table<ValueId, std::vector<NodeId>*> value_lists(graph.values.size());
  for (const GraphPort& input : graph.inputs) value_lists[input.value] = &before_steps;

  const auto is_known = [&](ValueId value) { return value == kNoValue || program.facts[value].data; };
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    std::vector<NodeId>* list = node_lists[id];
    if (!list && std::ranges::all_of(node.outputs, is_known)) list = &before_steps;
    if (!list && rule_of(node).is_view && node.outputs.size() == 1) list = value_lists[node.inputs[0]];
    if (!list) continue;
    list->push_back(id);
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      value_lists[output] = list;
      producers[output] = id;
    }
  }
}

LiveSlots::LiveSlots(const Schedule& schedule)
    : program_(schedule.program),
      clocks_(schedule.placement),
      uses_(last_uses(schedule.program, schedule.placement)) {
  for (const SlotId slot : program_.slots.ids()) slots_.emplace(program_.slots[slot].tensor(), slot);
}

SlotId LiveSlots::find(ValueId value, StepId step) const {
  const auto is_by = [&](StepId earlier, StepId later) {
    return earlier == later || clocks_.precedes(earlier, later);
  };
  for (auto [entry, end] = slots_.equal_range(value); entry != end; ++entry) {
    const BufferId id = program_.buffer_of(entry->second);
    const Buffer& buffer = program_.buffers[id];
    const bool is_written = buffer.writer == kNoStep || is_by(buffer.writer, step);
    const bool is_kept = buffer.home != Buffer::Home::kArena ||
                         std::ranges::any_of(uses_[id], [&](StepId use) { return is_by(step, use); });
    if (is_written && is_kept) return entry->second;
  }
  return kNoSlot;
}

bool Probe::reaches(ValueId value) const {
  return memory_ || program_.facts[value].data ||
         std::ranges::count(program_.graph->inputs, value, &GraphPort::value) ||
         std::ranges::binary_search(nodes_by_step_.before_steps, nodes_by_step_.producers[value]);
}

Result<Tensor> Probe::read(SlotId slot) const {
  CUELIGHT_ASSIGN(const Tensor tensor, read_as_inferred(slot));
  return cast_value(tensor, rounded, evaluate_);
}

Result<Tensor> Probe::read_as_inferred(SlotId slot) const {
  CUELIGHT_ASSIGN(const Tensor tensor, memory_->read(slot));
  return cast_tensor(tensor, program_.facts[program_.slots[slot].tensor()].type.dtype, evaluate_);
}

Result<std::optional<Tensor>> Probe::fetch(ValueId value) const {
  if (program_.graph->values[value].share) return whole_weight_(value);
  if (program_.facts[value].data) return program_.facts[value].data;
  if (memory_) {
    const Step& step = program_.steps[step_];
    for (const auto* slots : {&step.outputs, &step.inputs, &step.node_outputs, &step.node_inputs}) {
      for (const SlotId slot : *slots) {
        if (slot != kNoSlot && program_.slots[slot].tensor() == value) return read_as_inferred(slot);
      }
    }
  }
  const std::vector<GraphPort>& ports = program_.graph->inputs;
  const auto port = std::ranges::find(ports, value, &GraphPort::value);
  if (port == ports.end()) return std::nullopt;
  const Tensor& given = *inputs_[port - ports.begin()];
  return Tensor::copy_of(given.type(), given.bytes());
}

Status Probe::compute(const Node& node) {
  std::vector<std::optional<Tensor>> inputs(node.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (node.inputs[index] != kNoValue) inputs[index] = known_.at(node.inputs[index]);
  }
  CUELIGHT_ASSIGN(const std::vector<Tensor> outputs,
                  evaluate_node(node, inputs, Rounding::kAtOutputs, evaluate_));
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const ValueId output = node.outputs[index];
    if (output == kNoValue) continue;
    CUELIGHT_ASSIGN(Tensor tensor, cast_tensor(outputs[index], program_.facts[output].type.dtype, evaluate_));
    known_.emplace(output, std::move(tensor));
  }
  return {};
}

Result<Tensor> Probe::tensor(ValueId value) {
  // With a stack of our own, as a fused chain can be of any length.
  for (std::vector<ValueId> wanted = {value}; !wanted.empty();) {
    const ValueId next = wanted.back();
    if (next == kNoValue || known_.contains(next)) {
      wanted.pop_back();
      continue;
    }
    CUELIGHT_ASSIGN(std::optional<Tensor> fetched, fetch(next));
    if (fetched) {
      known_.emplace(next, std::move(*fetched));
      continue;
    }
    if (nodes_by_step_.producers[next] == kNoNode) {
      return failure(ErrorKind::kInternal, "tensor '{}' cannot be computed",
                     program_.graph->values[next].name);
    }
    const Node& node = program_.graph->nodes[nodes_by_step_.producers[next]];
    const size_t before = wanted.size();
    std::ranges::copy_if(node.inputs, std::back_inserter(wanted),
                         [&](ValueId input) { return input != kNoValue && !known_.contains(input); });
    if (wanted.size() == before) CUELIGHT_TRY(compute(node));
  }
  return cast_value(known_.at(value), rounded, evaluate_);
}

}  // namespace cuelight
