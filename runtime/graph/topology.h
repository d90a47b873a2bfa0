#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// The node that writes each value, or kNoNode.
Table<ValueId, NodeId> find_producers(const Graph& graph);

// Puts each node after those that write its inputs, or names a cycle. Sorted nodes keep their order.
// The ids must be in range.
Status sort_nodes(Graph& graph);

}  // namespace cuelight
