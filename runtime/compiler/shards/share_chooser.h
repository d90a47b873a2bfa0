#pragma once

#include "cuelight/runtime/compiler/shards/divisible_product.h"
#include "cuelight/runtime/compiler/shards/estimate.h"
#include "cuelight/runtime/stages/staging.h"

namespace cuelight {

struct ShareChoice {
  Table<NodeId, NodeShares> shares;
  std::vector<ShardLoad> loads;

  // Cores are never quite in step, and each exchange waits for the slowest. Measured runs take this much
  // longer.
  static constexpr double kUnevenness = 1.1;
  double nanoseconds() const { return kUnevenness * std::ranges::max(loads, {}, &ShardLoad::end).end; }
};

// Decides which nodes of a model to divide among some shards, and which to give to one alone. It goes by the
// sizes that are assumed for the inputs. Where it has none, as in a loop's body, it assumes one row.
class ShareChooser {
 public:
  // `knows_kernels`: the shards have the target's instruction set.
  ShareChooser(const Plan& plan, const Target& target, bool knows_kernels);

  // With `all`, it divides whatever it can, to save memory.
  ShareChoice choose(const ShardCosts& shards, bool all) const;
  // Of the model on one core.
  double nanoseconds() const;
  size_t arena_bytes() const;

 private:
  // The nodes whose sizes follow from the inputs': all, or those of the opening stage.
  struct SizedNodes {
    const Plan& plan;
    FusedFlow fused;
    Costs costs;
  };

  void find_sizes();
  void find_products();
  void check_convolutions();
  NodeId whole(NodeId sized) const { return stage_ ? stage_->whole_nodes[sized] : sized; }
  size_t weight_bytes_of(NodeId id) const;
  double unsized_nanoseconds(NodeId id) const;
  bool is_large_table(NodeId id) const;
  Bounds bounds_for(NodeId id, const ShardCosts& shards) const;
  ShardDistribution distribute(const ShareChoice& choice, const ShardCosts& shards) const;
  void drop_unprofitable(const ShardCosts& shards, ShareChoice& choice) const;
  void add_branches(const ShardCosts& shards, ShareChoice& choice) const;
  void settle_weights(ShareChoice& choice) const;
  void add_unsized_loads(const ShardCosts& shards, ShareChoice& choice) const;

  const Plan& plan_;
  const Graph& graph_;
  Target target_;
  bool knows_kernels_;
  bool is_decoder_;
  size_t weight_bytes_;
  std::optional<Staging> staging_;
  const Stage* stage_ = nullptr;
  std::optional<SizedNodes> sized_;
  Table<NodeId, bool> is_sized_;
  Table<NodeId, std::optional<DivisibleProduct>> products_;
  std::map<int64_t, int64_t> head_sizes_;  // By the columns of all heads together.
};

}  // namespace cuelight
