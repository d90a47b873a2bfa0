#pragma once

#include "cuelight/actors/cluster/cluster.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

struct ModelToPlace {
  struct Pool {
    uint64_t id = 0;
    PoolLimits limits;
  };

  enum class Purpose : uint8_t {
    kRun,
    kKeep,     // Each worker gets the very graph, and the load waits for all.
    kConnect,  // To the model that workers keep as `file_stem`. The plan is its interface.
  };

  std::shared_ptr<const Plan> plan;
  std::string name;
  std::string file_stem;
  Spread spread = Spread::kSplit;
  ShardOptions shard;
  uint64_t id = 0;  // Within its runtime.
  Purpose purpose = Purpose::kRun;
  std::optional<Pool> pool;
};

// The actor of a model on workers. It takes the messages of any model, keeps the model placed on the workers
// that are there, and retries the runs that a lost one had.
std::unique_ptr<Actor> make_cluster_model(ModelToPlace model, const Cluster& cluster,
                                          const Services& services);

}  // namespace cuelight
