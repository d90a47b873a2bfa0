#pragma once

#include "cuelight/runtime/compiler/parts/costs.h"
#include "cuelight/runtime/compiler/shards/distribution.h"

namespace cuelight {

// The workers of a sharded model, as its cost model sees them. Times are in nanoseconds.
class ShardCosts {
 public:
  ShardCosts(std::vector<int> cores, const LinkCost& link, bool is_one_host, const Target& target);

  uint32_t count() const { return cores_.size(); }
  int cores_of(uint32_t shard) const { return cores_[shard]; }
  // In proportion to the cores, and at multiples of `unit`.
  Bounds divide(int64_t size, int64_t unit) const;

  // For work that takes one core this long.
  double repeated(double nanoseconds) const;
  double divided(double nanoseconds, const Bounds& bounds) const;
  // For work that is bound by reading its weights, of which one host gives no more to several workers.
  double divided_reading(double nanoseconds, const Bounds& bounds) const {
    return is_one_host_ ? repeated(nanoseconds) : divided(nanoseconds, bounds);
  }
  // Until every shard has a tensor of which each had a share.
  double all_gather(size_t bytes) const;

  // Half of a transfer is charged to each end, as encrypting and copying take the same cores as the kernels.
  double at_sender(double bytes) const;
  double in_flight() const;
  double at_receiver(double bytes) const;
  double copy(double bytes) const { return bytes / target_.bytes_per_nanosecond; }

 private:
  std::vector<int> cores_;
  double latency_;
  double bytes_per_nanosecond_;
  bool is_one_host_;
  const Target& target_;
};

// What one run takes of one shard.
struct ShardLoad {
  double end = 0;
  double computing = 0;  // On one core.
  size_t sends = 0;
  size_t sent_bytes = 0;
};

std::vector<ShardLoad> estimate_run(const Dataflow& flow, const ShardDistribution& distribution,
                                    const Costs& costs, const ShardCosts& shards);

}  // namespace cuelight
