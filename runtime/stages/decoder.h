#pragma once

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"

// A model whose GroupQueryAttention nodes take their pasts from its inputs, and give their presents as its
// outputs. Its lengths are worked out before each run, and the rest of it takes those as data and adds to
// the caches in place. So one schedule serves many lengths.

namespace cuelight {

// Of every such past and present.
std::vector<StatePorts> find_cache_ports(const Graph& graph);

class Decoder {
 public:
  // Empty unless all the model's GroupQueryAttention nodes can run that way.
  static std::optional<Decoder> of(const Plan& plan);

  // Its inputs are those of input_ports(), then the caches, and then seqlens_k and CacheSpans::kLengths. Its
  // outputs are those of output_ports(). A cache's type gives only a bound on the rows that a run reads.
  const Plan& plan() const { return plan_; }
  std::span<const uint32_t> input_ports() const { return input_ports_; }
  std::span<const uint32_t> output_ports() const { return output_ports_; }
  std::span<const StatePorts> caches() const { return caches_; }

  struct Lengths {
    Tensor last_keys;  // seqlens_k, as int32.
    int64_t total = 0;
  };
  // Empty where the model's own nodes would fail.
  std::optional<Lengths> lengths_for(const Feeds& feeds, const Evaluate& evaluate) const;
  // The rows that a program of plan() adds to each cache. Empty if they differ.
  std::optional<int64_t> new_rows_in(const Program& program) const;

 private:
  bool find_length_nodes();
  bool make_plan(const Plan& whole);

  std::shared_ptr<const Graph> graph_;
  std::vector<NodeId> layers_;
  std::vector<NodeId> length_nodes_;
  ValueId last_keys_ = kNoValue, total_ = kNoValue;
  Plan plan_;
  std::vector<uint32_t> input_ports_, output_ports_;
  std::vector<StatePorts> caches_;
  std::unordered_map<ValueId, uint32_t> ports_;  // Of the model's inputs.
};

}  // namespace cuelight
