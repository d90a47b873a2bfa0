#pragma once

#include <array>

#include "cuelight/runtime/compiler/infer.h"

namespace cuelight {

// Finds what depends on a decoder's length, by comparing the facts of two lengths in a row. Those prove
// nothing of a third, so each run infers these nodes again and checks what was assumed of them. The layers
// repeat the same nodes on the same types, and one of each kind stands for all.
class LengthAnalysis {
 public:
  // Of `growing`, the graph's inputs whose types differ, some have data in `probes`.
  LengthAnalysis(const Graph& graph, std::array<const Facts*, 2> probes, std::span<const ValueId> growing);

  // The nodes that read something which varies, and give data or a type that varies.
  bool varies(NodeId node) const { return nodes_that_vary_[node]; }
  bool varies(ValueId value) const { return kinds_[value] != kNoValue; }
  // Whether computing those that have data would take too long for each run.
  bool is_costly() const { return is_costly_; }
  // For a value that varies: its place in what infer() gives. Values that are always equal share one.
  ValueId kind_of(ValueId value) const { return kinds_[value]; }
  // A run then counts only if that value has the data that it has in the first probe.
  void assume_constant(ValueId value, const Tensor& data);

  // For the length that is `steps` after the first probe's. Empty unless each size has changed by as many
  // of its steps, and the assumptions hold. `inputs` stand beside `growing`.
  std::optional<Facts> infer(std::span<const Fact> inputs, int64_t steps, Rounding rounding,
                             const Evaluate& evaluate) const;

 private:
  ValueId add_kind(const std::string& name, const Fact& first, const Fact& second, bool keeps_data);

  Table<NodeId, bool> nodes_that_vary_;
  Table<ValueId, ValueId> kinds_;
  bool is_costly_ = false;
  std::vector<ValueId> input_kinds_;
  // One node and one value of each kind.
  Graph graph_;
  Facts facts_;  // With data only for constants.
  Table<ValueId, Shape> second_shapes_;
  std::map<ValueId, Tensor> assumed_;
};

}  // namespace cuelight
