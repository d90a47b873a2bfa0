#pragma once

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/worker/waiting_tensors.h"
#include "cuelight/actors/worker/watch_budget.h"
#include "cuelight/actors/worker/weight_store.h"

namespace cuelight {

// What all parts on one worker share.
class WorkerContext {
 public:
  WorkerContext(LinkedActor& owner, std::shared_ptr<Runtime::State> shared_runtime, size_t cache_bytes)
      : actor(owner), runtime(std::move(shared_runtime)), weights(cache_bytes) {}

  // What stands here for one of a client's pools or streams, for as long as anyone holds it.
  std::shared_ptr<StreamPool::State> pool(uint64_t client, uint64_t id, const PoolLimits& limits) {
    if (auto open = pools_[{client, id}].lock()) return open;
    std::erase_if(pools_, [](const auto& entry) { return entry.second.expired(); });
    auto opened = std::make_shared<StreamPool::State>(runtime, limits);
    pools_[{client, id}] = opened;
    return opened;
  }

  LinkedActor& actor;
  const std::shared_ptr<Runtime::State> runtime;
  WeightStore weights;
  const std::shared_ptr<WatchBudget> watch_budget = std::make_shared<WatchBudget>();
  WaitingTensors waiting_tensors{runtime->memory.cap()};
  // In the run order: see ShardRun::has_turn.
  const uint64_t shard_turn = runtime->next_resource++;

 private:
  std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<StreamPool::State>> pools_;
};

}  // namespace cuelight
