#pragma once

#include "cuelight/actors/cluster/pipeline.h"

namespace cuelight {

// The replica that gets a run, or null if the run had better wait for room on a quicker one. `waiting` runs
// are behind it.
Pipeline* choose_replica(std::span<Pipeline* const> replicas, const RunQueue::Admitted& run, size_t waiting);

// Sends a copy of the run to each replica that gets none because it was slow, if that is due to be measured
// again.
void probe_slow_replicas(std::span<Pipeline* const> replicas, const RunQueue::Admitted& run);

}  // namespace cuelight
