#include "cuelight/runtime/graph/topology.h"

namespace cuelight {
namespace {

constexpr size_t kMostNodesShown = 8;  // Enough to find a cycle in a viewer.

enum class Mark : uint8_t { kUnseen, kOnPath, kPlaced };

struct Visit {
  NodeId node;
  size_t next_input = 0;
};

// Each node of `path` reads from the next one, and the last from `start`.
Failure cycle_error(const Graph& graph, const std::vector<Visit>& path, NodeId start) {
  std::string text = describe(graph.nodes[start]);
  size_t length = 1;
  for (auto visit = path.rbegin(); visit->node != start; ++visit) {
    if (++length <= kMostNodesShown) text += " -> " + describe(graph.nodes[visit->node]);
  }
  if (length > kMostNodesShown) text += fmt::format(" -> {} more", length - kMostNodesShown);
  return invalid("the graph has a cycle: {} -> {}", text, describe(graph.nodes[start]));
}

}  // namespace

Table<ValueId, NodeId> find_producers(const Graph& graph) {
  Table<ValueId, NodeId> producers(graph.values.size(), kNoNode);
  for (const NodeId id : graph.nodes.ids()) {
    for (const ValueId output : graph.nodes[id].outputs) {
      if (output != kNoValue) producers[output] = id;
    }
  }
  return producers;
}

Status sort_nodes(Graph& graph) {
  const Table<ValueId, NodeId> producers = find_producers(graph);

  // Depth first, on a stack of our own: a chain may be as long as the model.
  Table<NodeId, Mark> marks(graph.nodes.size(), Mark::kUnseen);
  std::vector<NodeId> order;
  std::vector<Visit> path;
  const auto enter = [&](NodeId id) {
    if (marks[id] != Mark::kUnseen) return;
    marks[id] = Mark::kOnPath;
    path.push_back({id});
  };
  for (const NodeId root : graph.nodes.ids()) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      const std::vector<ValueId>& inputs = graph.nodes[visit.node].inputs;
      if (visit.next_input == inputs.size()) {
        marks[visit.node] = Mark::kPlaced;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const ValueId input = inputs[visit.next_input++];
      if (input == kNoValue || producers[input] == kNoNode) continue;
      if (marks[producers[input]] == Mark::kOnPath) return cycle_error(graph, path, producers[input]);
      enter(producers[input]);
    }
  }

  Table<NodeId, Node> sorted;
  sorted.reserve(order.size());
  for (const NodeId id : order) sorted.add(std::move(graph.nodes[id]));
  graph.nodes = std::move(sorted);
  return {};
}

}  // namespace cuelight
