#pragma once

#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// The nodes in numbered groups, none of which reads from a later one. There is at least one group.
struct Grouping {
  Table<NodeId, uint32_t> group_of;
  uint32_t count = 1;
};

// The smallest groups that a model may be cut between, near its own order. None divides a possible fusion or
// a scope with a strict check, or parts a tensor from the nodes that read only its shape. Of all
// bodies, only the branches of a large If in the main graph are divided.
Grouping find_atomic_groups(const Graph& graph, const PlanOptions& options, const ResolvedOptions& resolved);

// For each group its nodes, in the graph's order.
std::vector<std::vector<NodeId>> members_of(const Grouping& grouping);

}  // namespace cuelight
