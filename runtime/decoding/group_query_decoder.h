#pragma once

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/decoding/in_place_plan.h"

// The InPlacePlan of a model whose GroupQueryAttention nodes take their pasts from its inputs, and give their
// presents as its outputs.

namespace cuelight {

// Of every such past and present.
std::vector<StatePorts> find_cache_ports(const Graph& graph);

class GroupQueryDecoder {
 public:
  // Empty unless all the model's GroupQueryAttention nodes can run that way.
  static std::optional<GroupQueryDecoder> of(const Plan& plan);

  const InPlacePlan& in_place() const { return in_place_; }
  // Empty where the model's own nodes would fail.
  std::optional<RunLengths> lengths_for(const Feeds& feeds, const Evaluate& evaluate) const;
  // The rows that a program of that plan adds to each cache. Empty if they differ.
  std::optional<int64_t> new_rows_in(const Program& program) const;

 private:
  bool find_length_nodes(const CutConstraints& view);
  std::optional<InPlacePlan> rewrite(const Plan& whole, std::vector<StatePorts> caches) const;

  std::shared_ptr<const Graph> graph_;
  std::vector<NodeId> layers_;
  std::vector<NodeId> length_nodes_;
  ValueId last_keys_ = kNoValue, total_ = kNoValue;
  InPlacePlan in_place_;
  std::unordered_map<ValueId, uint32_t> ports_;  // Of the model's inputs.
};

}  // namespace cuelight
