#pragma once

#include <array>

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// The nodes that stand directly in each branch of an If of the main graph, in the graph's order.
struct IfBranches {
  NodeId owner = kNoNode;
  std::array<std::vector<NodeId>, 2> nodes;
};

// Those Ifs that hold enough of the model's weights to be worth cutting.
std::vector<IfBranches> find_ifs_to_cut(const Graph& graph);

// One order of both branches' nodes, in which any cut leaves work on both its sides whichever branch runs,
// and leaves a weight that both read on one side. It has all nodes of one branch, and only some of the other.
std::vector<NodeId> interleave(const Graph& graph, const IfBranches& branches);

}  // namespace cuelight
