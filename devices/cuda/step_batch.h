#pragma once

#include <deque>
#include <mutex>

#include "cuelight/devices/cuda/chains.h"

namespace cuelight::cuda {

// Steps of one launch that are queued together, as one graph: only the first waits for other launches, and
// only the last is waited for. A step on the CPU is a batch of its own.
class StepBatch {
 public:
  StepBatch(std::span<const StepId> steps, bool is_awaited, std::vector<ChainedSteps> chains = {})
      : steps(steps), is_awaited(is_awaited), chains(std::move(chains)) {}

  // Has `enqueue` do the work the first time with each arena and set of resources, and records it the second.
  // So libraries set themselves up outside a capture, and a shape that never comes again costs none.
  Status start(GpuQueue& queue, uintptr_t arena, uint64_t resources_id,
               const std::function<Status()>& enqueue) const;

  const std::span<const StepId> steps;
  const bool is_awaited;  // The host waits for it before it goes on, to look for a fault or a stop.
  const std::vector<ChainedSteps> chains;

 private:
  struct Recording {
    uintptr_t arena = 0;
    uint64_t resources_id = 0;
    // Only the run that has those resources touches these.
    int captures = 0;
    std::unique_ptr<GpuGraph> graph;
  };

  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<Recording>> recordings_;
};

std::deque<StepBatch> cut_into_batches(const Schedule& schedule, LaunchId launch,
                                       const Table<StepId, BoundStep>& steps, const ChainFinder& chains);

}  // namespace cuelight::cuda
