#pragma once

#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/plan/plan.h"

// The shares of a shard's nodes and weights, which cross a link beside its plan.

namespace cuelight {

void write_shares(wire::Part::Shard::Builder out, const Graph& graph);

struct ReceivedShares {
  ShardPlace place;
  std::vector<std::pair<NodeId, NodeShares>> nodes;
  std::vector<std::pair<ValueId, WeightShare>> weights;
};
ReceivedShares read_shares(wire::Part::Reader in);
// Refuses those that do not fit the graph.
Status apply_shares(const ReceivedShares& shares, Graph& graph);

}  // namespace cuelight
