#include "cuelight/runtime/compiler/fusion/cut_constraints.h"

#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

CutConstraints::CutConstraints(const Graph& graph)
    : graph_(graph),
      producers_(find_producers(graph)),
      readers_(graph.values.size()),
      is_input_(graph.values.size()),
      partners_(graph.nodes.size()) {
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (!reads_data(node)) continue;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) readers_[input].push_back(id);
    }
  }
  for (const GraphPort& input : graph.inputs) is_input_[input.value] = true;
  for (const GraphPort& output : graph.outputs) readers_[output.value].push_back(kNoNode);
}

bool CutConstraints::is(NodeId id, std::initializer_list<std::string_view> ops) const {
  return id != kNoNode && std::ranges::count(ops, graph_.nodes[id].op);
}

void CutConstraints::join(NodeId one, NodeId other) {
  partners_[one].push_back(other);
  partners_[other].push_back(one);
}

bool reads_data(const Node& node) { return !rule_of(node).from_types; }

}  // namespace cuelight
