#include "cuelight/runtime/stages/staging.h"

#include <map>
#include <unordered_set>

#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/custom/custom_rule.h"
#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

using StagePlace = std::pair<BodyId, uint32_t>;

StagePlace place_of(const Node& node) { return {node.within, node.stage}; }

// Whether anything but the stage that writes it reads it.
Table<ValueId, bool> find_stage_outputs(const Graph& graph) {
  const Table<ValueId, NodeId> producers = find_producers(graph);
  Table<ValueId, bool> is_stage_output(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || producers[input] == kNoNode) continue;
      if (place_of(graph.nodes[producers[input]]) != place_of(node)) is_stage_output[input] = true;
    }
  }
  for (const GraphPort& output : graph.outputs) is_stage_output[output.value] = true;
  return is_stage_output;
}

Stage extract_stage(const Plan& whole, std::span<const NodeId> nodes,
                    const Table<ValueId, bool>& is_stage_output, const Table<ValueId, const Port*>& ports) {
  Stage stage;
  Graph graph{.name = whole.graph->name};
  std::unordered_map<ValueId, ValueId> own_ids;
  const auto add_value = [&](ValueId value) {
    stage.whole_values.add(value);
    return own_ids[value] = graph.values.add(whole.graph->values[value]);
  };
  for (const NodeId id : nodes) {
    Node node = whole.graph->nodes[id];
    stage.is_in_body = node.within != kMainGraph;
    node.within = kMainGraph;
    for (ValueId& input : node.inputs) {
      if (input == kNoValue) continue;
      if (!own_ids.contains(input)) {
        const Value& value = whole.graph->values[input];
        const ValueId own = add_value(input);
        if (!value.constant || ports[input])
          graph.inputs.push_back({own, value.constant ? *ports[input] : Port{value.name}});
      }
      input = own_ids[input];
    }
    for (ValueId& output : node.outputs) {
      if (output == kNoValue) continue;
      const bool is_output = is_stage_output[output];
      // What a custom operator's shape rule gives is checked against this.
      const std::optional<DType> dtype =
          node.custom_rule ? declared_dtype(*whole.graph, output) : std::nullopt;
      output = add_value(output);
      if (is_output) graph.outputs.push_back({output, {graph.values[output].name, dtype}, true});
    }
    graph.nodes.add(std::move(node));
    stage.whole_nodes.add(id);
  }
  stage.plan = plan_of_piece(whole, std::move(graph));
  return stage;
}

}  // namespace

Staging::Staging(const Plan& plan) : graph_(plan.graph) {
  const Graph& graph = *graph_;
  std::map<StagePlace, std::vector<NodeId>> places;
  for (const NodeId id : graph.nodes.ids()) places[place_of(graph.nodes[id])].push_back(id);
  const Table<ValueId, bool> is_stage_output = find_stage_outputs(graph);
  Table<ValueId, const Port*> ports(graph.values.size());
  for (const GraphPort& input : graph.inputs) ports[input.value] = &input.port;

  for (const auto& [place, nodes] : places) {
    std::vector<Action>& actions = actions_[place.first];
    if (is_on_device(graph.nodes[nodes.front()])) {
      actions.push_back({.stage = static_cast<uint32_t>(stages_.size())});
      stages_.push_back(extract_stage(plan, nodes, is_stage_output, ports));
    } else {
      for (const NodeId node : nodes) actions.push_back({node});
    }
  }

  std::vector<ValueId> outputs;
  std::ranges::transform(graph.outputs, std::back_inserter(outputs), &GraphPort::value);
  find_last_reads(kMainGraph, outputs, homes_of_values(graph), [](ValueId) { return false; });
  find_opening();
  if (!opening_) return;
  Plan& opening = stages_[*opening_].plan;
  opening.schedules = plan.schedules;
  for (const Gear& gear : plan.options.gears) opening.options.gears.push_back(for_opening(gear));
}

Status Staging::prepare_nodes() {
  for (const NodeId id : graph_->nodes.ids()) {
    const Node& node = graph_->nodes[id];
    const OpRule& rule = rule_of(node);
    if (!rule.prepare) continue;
    CUELIGHT_TRY(check_stop());
    Result<PreparedPtr> made = rule.prepare(node);
    if (!made) return within(describe(node), made.error());
    prepared_[id] = std::move(*made);
  }
  return {};
}

const Prepared* Staging::prepared(NodeId node) const {
  const auto found = prepared_.find(node);
  return found == prepared_.end() ? nullptr : found->second.get();
}

std::span<const Action> Staging::actions_of(BodyId body) const {
  const auto found = actions_.find(body);
  return found == actions_.end() ? std::span<const Action>() : found->second;
}

std::vector<ValueId> Staging::find_last_reads(BodyId body, std::span<const ValueId> outputs,
                                              const Table<ValueId, BodyId>& homes,
                                              const ValueTest& ends_inside) {
  const auto may_free = [&](ValueId value) { return homes[value] == body || ends_inside(value); };
  std::unordered_set<ValueId> read_later(outputs.begin(), outputs.end());
  std::ranges::copy_if(outputs, std::back_inserter(own_outputs_[body]),
                       [&](ValueId value) { return value != kNoValue && homes[value] == body; });
  std::vector<Action>& actions = actions_[body];
  for (auto action = actions.rbegin(); action != actions.rend(); ++action) {
    const auto note = [&](ValueId value) {
      if (value != kNoValue && read_later.insert(value).second && may_free(value))
        action->last_reads.push_back(value);
    };
    if (action->node == kNoNode) {
      const Stage& stage = stages_[action->stage];
      for (const GraphPort& input : stage.plan.graph->inputs) note(stage.whole_values[input.value]);
      continue;
    }
    const Node& node = graph_->nodes[action->node];
    // A branch runs once, so it may free what nothing needs after its If.
    const auto ends_in_branch = [&](ValueId value) {
      return node.op == "If" && !read_later.contains(value) && may_free(value);
    };
    std::vector<ValueId> read(node.own_inputs().begin(), node.own_inputs().end());
    for (const Body& inner : node.bodies) {
      std::ranges::copy(find_last_reads(inner.id, node.outputs_of(inner), homes, ends_in_branch),
                        std::back_inserter(read));
    }
    std::ranges::for_each(read, note);
    std::ranges::for_each(node.outputs, note);  // Those that nothing reads.
  }
  std::vector<ValueId> outer(read_later.begin(), read_later.end());
  std::erase_if(outer, [&](ValueId value) { return homes[value] == body; });
  return outer;
}

void Staging::find_opening() {
  const std::span<const Action> actions = actions_of(kMainGraph);
  const auto first = std::ranges::find(actions, kNoNode, &Action::node);
  if (first == actions.end()) return;
  std::unordered_map<ValueId, size_t> ports;
  for (const GraphPort& input : graph_->inputs) ports.emplace(input.value, ports.size());
  const Stage& stage = stages_[first->stage];
  for (const GraphPort& input : stage.plan.graph->inputs) {
    const auto port = ports.find(stage.whole_values[input.value]);
    if (port == ports.end()) return;
    opening_ports_.push_back(port->second);
  }
  opening_ = first->stage;
}

}  // namespace cuelight
