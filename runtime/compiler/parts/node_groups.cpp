#include "cuelight/runtime/compiler/parts/node_groups.h"

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/compiler/parts/branch_order.h"
#include "cuelight/runtime/ops/control/bodies.h"

namespace cuelight {
namespace {

constexpr uint32_t kUnnumbered = UINT32_MAX;

void keep_together_shape_readers(CutConstraints& constraints) {
  for (const NodeId id : constraints.graph().nodes.ids()) {
    const Node& node = constraints.graph().nodes[id];
    if (!reads_data(node) && constraints.producer(node.inputs[0]) != kNoNode)
      constraints.join(id, constraints.producer(node.inputs[0]));
  }
}

// But for the branches of the Ifs that may be cut.
void keep_together_bodies(CutConstraints& constraints, std::span<const IfBranches> cut_ifs) {
  const BodyOwners owners = owners_of_bodies(constraints.graph());
  for (const NodeId id : constraints.graph().nodes.ids()) {
    const BodyId body = constraints.graph().nodes[id].within;
    if (body != kMainGraph && !std::ranges::binary_search(cut_ifs, owners.at(body), {}, &IfBranches::owner))
      constraints.join(id, owners.at(body));
  }
}

void keep_together_strict_scopes(CutConstraints& constraints, const ResolvedOptions& resolved) {
  Table<ScopeId, NodeId> latest(resolved.scopes.size(), kNoNode);
  for (const NodeId id : resolved.nodes.ids()) {
    const ScopeId scope = resolved.nodes[id].scope;
    if (scope == kNoScope || !resolved.scopes[scope].on_obstacle) continue;
    if (latest[scope] != kNoNode) constraints.join(latest[scope], id);
    latest[scope] = id;
  }
}

// So that a state tensor can stay on one worker.
void keep_together_states(CutConstraints& constraints, std::span<const StatePorts> states) {
  const Graph& graph = constraints.graph();
  Table<ValueId, NodeId> state_writers(graph.values.size(), kNoNode);
  for (const auto& [input, output] : states)
    state_writers[graph.inputs[input].value] = constraints.producer(graph.outputs[output].value);
  for (const NodeId id : graph.nodes.ids()) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue && state_writers[input] != kNoNode) constraints.join(id, state_writers[input]);
    }
  }
}

// The graph's order, with two exceptions. An input's shape is read first, where the input mostly goes anyway.
// What follows from weights alone comes last, so that it is placed only once a reader asks for it. That is
// also when the nodes of bodies are placed that this leaves out.
std::vector<NodeId> preferred_order(const CutConstraints& constraints, std::span<const IfBranches> cut_ifs) {
  enum class Priority : uint8_t { kFirst, kInOrder, kLast };
  const Graph& graph = constraints.graph();
  Table<NodeId, Priority> priorities(graph.nodes.size(), Priority::kInOrder);
  const auto follows_from_weights = [&](ValueId value) {
    return value == kNoValue || graph.values[value].constant ||
           (constraints.producer(value) != kNoNode &&
            priorities[constraints.producer(value)] == Priority::kLast);
  };
  std::vector<NodeId> order;
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (std::ranges::all_of(node.inputs, follows_from_weights)) {
      priorities[id] = Priority::kLast;
    } else if (!reads_data(node) && constraints.producer(node.inputs[0]) == kNoNode) {
      priorities[id] = Priority::kFirst;
    }
  }
  for (const NodeId id : graph.nodes.ids()) {
    const auto cut_if = std::ranges::lower_bound(cut_ifs, id, {}, &IfBranches::owner);
    if (cut_if != cut_ifs.end() && cut_if->owner == id) {
      std::ranges::copy_if(interleave(graph, *cut_if), std::back_inserter(order),
                           [&](NodeId inner) { return priorities[inner] == Priority::kInOrder; });
    }
    if (graph.nodes[id].within == kMainGraph) order.push_back(id);
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return priorities[id]; });
  return order;
}

// A node can be no earlier than the producers of its inputs, nor than its partners, nor than the
// condition of its If. The groups are the
// strongly connected components of that relation, which Tarjan's search closes in just the order wanted. It
// has a stack of its own, as a chain may be as long as the model.
class ComponentSearch {
 public:
  ComponentSearch(const CutConstraints& constraints, std::span<const IfBranches> cut_ifs)
      : constraints_(constraints),
        conditions_(constraints.graph().nodes.size(), kNoNode),
        entered_(constraints.graph().nodes.size(), kUnnumbered),
        groups_{Table<NodeId, uint32_t>(entered_.size(), kUnnumbered), 0} {
    for (const auto& [owner, branches] : cut_ifs) {
      const NodeId condition = constraints.producer(constraints.graph().nodes[owner].inputs[0]);
      for (const std::vector<NodeId>& branch : branches) {
        for (const NodeId id : branch) conditions_[id] = condition;
      }
    }
  }

  void place(NodeId root) {
    if (entered_[root] == kUnnumbered) enter(root);
    while (!path_.empty()) {
      Visit& visit = path_.back();
      const std::vector<ValueId>& inputs = constraints_.graph().nodes[visit.node].inputs;
      const std::vector<NodeId>& partners = constraints_.partners(visit.node);
      const size_t edge = visit.next_edge++;
      if (edge < inputs.size()) {
        if (inputs[edge] != kNoValue) follow(constraints_.producer(inputs[edge]));
      } else if (edge < inputs.size() + partners.size()) {
        follow(partners[edge - inputs.size()]);
      } else if (edge == inputs.size() + partners.size()) {
        follow(conditions_[visit.node]);
      } else {
        leave();
      }
    }
  }

  Grouping groups() && { return {std::move(groups_.group_of), std::max(groups_.count, 1U)}; }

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
    if (id == kNoNode || groups_.group_of[id] != kUnnumbered) return;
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
    for (; groups_.group_of[visit.node] == kUnnumbered; unplaced_.pop_back())
      groups_.group_of[unplaced_.back()] = groups_.count;
    ++groups_.count;
  }

  const CutConstraints& constraints_;
  Table<NodeId, NodeId> conditions_;  // Their producers.
  Table<NodeId, uint32_t> entered_;
  Grouping groups_;
  uint32_t clock_ = 0;
  std::vector<Visit> path_;
  std::vector<NodeId> unplaced_;
};

}  // namespace

Grouping find_atomic_groups(const Graph& graph, const PlanOptions& options, const ResolvedOptions& resolved) {
  CutConstraints constraints(graph);
  if (options.fuse) {
    keep_together_epilogues(constraints, keep_together_activations(constraints));
    keep_together_quantized(constraints);
    keep_together_layer_norms(constraints);
    keep_together_attentions(constraints);
    keep_together_channel_shuffles(constraints);
  }
  keep_together_states(constraints, options.states);
  keep_together_shape_readers(constraints);
  const std::vector<IfBranches> cut_ifs = find_ifs_to_cut(graph);
  keep_together_bodies(constraints, cut_ifs);
  keep_together_strict_scopes(constraints, resolved);
  ComponentSearch search(constraints, cut_ifs);
  for (const NodeId root : preferred_order(constraints, cut_ifs)) search.place(root);
  return std::move(search).groups();
}

std::vector<std::vector<NodeId>> members_of(const Grouping& grouping) {
  std::vector<std::vector<NodeId>> members(grouping.count);
  for (const NodeId id : grouping.group_of.ids()) members[grouping.group_of[id]].push_back(id);
  return members;
}

}  // namespace cuelight
