#pragma once

#include "cuelight/runtime/compiler/shards/estimate.h"

namespace cuelight {

// Gives independent branches to different shards, wherever that is quicker than what `shares` says so far.
// A branch is an operation with all that only it depends on. `distribution` is for the shares so far.
void assign_branches(const Dataflow& flow, std::span<const ValueId> outputs,
                     const ShardDistribution& distribution, const Costs& costs, const ShardCosts& shards,
                     Table<NodeId, NodeShares>& shares);

}  // namespace cuelight
