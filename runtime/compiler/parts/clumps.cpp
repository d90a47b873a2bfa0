#include "cuelight/runtime/compiler/parts/clumps.h"

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/ops/control/bodies.h"

namespace cuelight {
namespace {

constexpr uint32_t kUnnumbered = UINT32_MAX;

void keep_together_fusions(CutConstraints& bonds) {
  keep_together_epilogues(bonds, keep_together_activations(bonds));
  keep_together_layer_norms(bonds);
  keep_together_attentions(bonds);
  keep_together_channel_shuffles(bonds);
}

void keep_together_shape_readers(CutConstraints& bonds) {
  for (const NodeId id : bonds.graph().nodes.ids()) {
    const Node& node = bonds.graph().nodes[id];
    if (!reads_data(node) && bonds.producer(node.inputs[0]) != kNoNode)
      bonds.join(id, bonds.producer(node.inputs[0]));
  }
}

void keep_together_bodies(CutConstraints& bonds) {
  const BodyOwners owners = owners_of_bodies(bonds.graph());
  for (const NodeId id : bonds.graph().nodes.ids()) {
    if (const BodyId body = bonds.graph().nodes[id].within; body != kMainGraph)
      bonds.join(id, owners.at(body));
  }
}

void keep_together_strict_scopes(CutConstraints& bonds, const ResolvedOptions& directives) {
  Table<ScopeId, NodeId> latest(directives.scopes.size(), kNoNode);
  for (const NodeId id : directives.nodes.ids()) {
    const ScopeId scope = directives.nodes[id].scope;
    if (scope == kNoScope || !directives.scopes[scope].on_obstacle) continue;
    if (latest[scope] != kNoNode) bonds.join(latest[scope], id);
    latest[scope] = id;
  }
}

// So that a state tensor can stay on one worker.
void keep_together_states(CutConstraints& bonds, std::span<const StatePorts> states) {
  const Graph& graph = bonds.graph();
  Table<ValueId, NodeId> renewers(graph.values.size(), kNoNode);
  for (const auto& [input, output] : states)
    renewers[graph.inputs[input].value] = bonds.producer(graph.outputs[output].value);
  for (const NodeId id : graph.nodes.ids()) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue && renewers[input] != kNoNode) bonds.join(id, renewers[input]);
    }
  }
}

// The graph's order, with two exceptions. An input's shape is read first, where the input mostly goes anyway.
// What follows from weights alone comes last, so that it is placed only once a reader asks for it.
std::vector<NodeId> preferred_order(const CutConstraints& bonds) {
  enum class Turn : uint8_t { kFirst, kInOrder, kLast };
  const Graph& graph = bonds.graph();
  Table<NodeId, Turn> turns(graph.nodes.size(), Turn::kInOrder);
  const auto follows_from_weights = [&](ValueId value) {
    return value == kNoValue || graph.values[value].constant ||
           (bonds.producer(value) != kNoNode && turns[bonds.producer(value)] == Turn::kLast);
  };
  std::vector<NodeId> order;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (std::ranges::all_of(node.inputs, follows_from_weights)) {
      turns[id] = Turn::kLast;
    } else if (!reads_data(node) && bonds.producer(node.inputs[0]) == kNoNode) {
      turns[id] = Turn::kFirst;
    }
    order.push_back(id);
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return turns[id]; });
  return order;
}

// A node can be no earlier than the producers of its inputs, nor than its partners. The clumps are the
// strongly connected components of that relation, which Tarjan's search closes in just the order wanted. It
// has a stack of its own, as a chain may be as long as the model.
class ClumpSearch {
 public:
  explicit ClumpSearch(const CutConstraints& bonds)
      : bonds_(bonds),
        entered_(bonds.graph().nodes.size(), kUnnumbered),
        clumps_{Table<NodeId, uint32_t>(entered_.size(), kUnnumbered), 0} {}

  void place(NodeId root) {
    if (entered_[root] == kUnnumbered) enter(root);
    while (!path_.empty()) {
      Visit& visit = path_.back();
      const std::vector<ValueId>& inputs = bonds_.graph().nodes[visit.node].inputs;
      const std::vector<NodeId>& partners = bonds_.partners(visit.node);
      const size_t edge = visit.next_edge++;
      if (edge < inputs.size()) {
        if (inputs[edge] != kNoValue) follow(bonds_.producer(inputs[edge]));
      } else if (edge < inputs.size() + partners.size()) {
        follow(partners[edge - inputs.size()]);
      } else {
        leave();
      }
    }
  }

  Grouping clumps() && { return {std::move(clumps_.group_of), std::max(clumps_.count, 1U)}; }

 private:
  struct Visit {
    NodeId node;
    uint32_t earliest;  // When the first of the unplaced nodes that it reaches was entered.
    size_t next_edge = 0;
  };

  void enter(NodeId id) {
    entered_[id] = clock_++;
    unplaced_.push_back(id);
    path_.push_back({id, entered_[id]});
  }

  void follow(NodeId id) {
    if (id == kNoNode || clumps_.group_of[id] != kUnnumbered) return;
    if (entered_[id] == kUnnumbered) return enter(id);
    path_.back().earliest = std::min(path_.back().earliest, entered_[id]);
  }

  void leave() {
    const Visit visit = path_.back();
    path_.pop_back();
    if (visit.earliest < entered_[visit.node]) {
      path_.back().earliest = std::min(path_.back().earliest, visit.earliest);
      return;
    }
    for (; clumps_.group_of[visit.node] == kUnnumbered; unplaced_.pop_back())
      clumps_.group_of[unplaced_.back()] = clumps_.count;
    ++clumps_.count;
  }

  const CutConstraints& bonds_;
  Table<NodeId, uint32_t> entered_;
  Grouping clumps_;
  uint32_t clock_ = 0;
  std::vector<Visit> path_;
  std::vector<NodeId> unplaced_;
};

}  // namespace

Grouping find_clumps(const Graph& graph, const PlanOptions& options, const ResolvedOptions& directives) {
  CutConstraints bonds(graph);
  if (options.fuse) keep_together_fusions(bonds);
  keep_together_states(bonds, options.states);
  keep_together_shape_readers(bonds);
  keep_together_bodies(bonds);
  keep_together_strict_scopes(bonds, directives);
  ClumpSearch search(bonds);
  for (const NodeId root : preferred_order(bonds)) search.place(root);
  return std::move(search).clumps();
}

std::vector<std::vector<NodeId>> members_of(const Grouping& grouping) {
  std::vector<std::vector<NodeId>> members(grouping.count);
  for (const NodeId id : grouping.group_of.ids()) members[grouping.group_of[id]].push_back(id);
  return members;
}

}  // namespace cuelight
