#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuelight/runtime/plan/options.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// What was decided for a model that was to be sharded. Times and sizes are estimates, at assumed input sizes.
struct ShardInfo {
  bool is_sharded = false;
  std::string reason;     // One sentence.
  std::string link_kind;  // "shared memory", "TLS" or "assumed". Empty if there was no link to measure.
  LinkCost link;
  double seconds_alone = 0;    // On the worker that has most cores.
  double seconds_sharded = 0;  // In the best way that was found, or 0.

  // Of this worker.
  std::vector<std::string> divided_nodes;  // It computes a share of each.
  std::vector<std::string> own_nodes;      // No other computes these.
  size_t sends = 0;
  size_t sent_bytes = 0;
};

// The piece of a model that one worker holds, in the user's terms. Sizes are for one set of input shapes, and
// are 0 where there is none to go by.
struct PartInfo {
  // A tensor that it gets from an earlier part.
  struct Arrival {
    std::string tensor;
    size_t from = 0;
    size_t bytes = 0;
  };

  std::string worker;  // "HOST:PORT"
  size_t nodes = 0;
  std::string first_node;
  std::string last_node;
  size_t weight_bytes = 0;  // In memory, where 16-bit weights are mostly widened.
  size_t work_bytes = 0;    // The arena of one run; an estimate.
  size_t room_bytes = 0;    // What the worker's cap left when it was placed.
  double share = 0;         // Of the model's estimated computing.
  std::vector<Arrival> arrivals;
  std::string device;              // The worker's.
  std::optional<ShardInfo> shard;  // With Spread::kShard.
};

}  // namespace cuelight
