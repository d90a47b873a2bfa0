#pragma once

#include "cuelight/runtime/compiler/parts/partition.h"

// Places a model so that several hosts compute each run together. Every shard has the whole graph, and holds
// only its share of the weights of the nodes that are divided. It gets all the model's inputs, and computes
// all its outputs and states, with the bits of one process.

namespace cuelight {

struct ShardSetting {
  std::string link_kind;  // As in ShardInfo.
  LinkCost link;
  std::string instruction_set;  // The target's.
  bool is_one_host = false;     // The workers then share its memory bandwidth.
  bool is_for_split = false;    // Where sharding does not pay, the model is split over all hosts.
};

// Whether one Loop or Scan reads most of the weights. No cut divides its work, as tensors go only to later
// parts.
bool is_mostly_one_loop(const Graph& graph);

// The shards are in the order of their hosts. Where sharding does not pay, this is a partition() for the host
// that has most cores or, if the model does not fit there, for all. The plans still have whole weights.
Result<Partition> shard_model(const Plan& plan, std::span<const Host> hosts, const Target& target,
                              const ShardSetting& setting, const Signature* measured = nullptr);

// Replaces the weights of a shard's divided nodes by its own shares.
Status keep_own_weights(Plan& shard);

}  // namespace cuelight
