#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The inner nodes that compute one node, for one set of shapes. They are typed, folded and fused like a small
// model, and become steps of the user's node: no message, dump or plan shows them.
//
// An inner node has ONNX's newest opset, or version 1 of another domain. It must run on a device, and may
// have an expansion itself. Only small results are folded, so a weight should reach its product as it is or
// reshaped: runs would repeat a Transpose of it.
class Expansion {
 public:
  explicit Expansion(const NodeFacts& node);

  // kNoValue for an omitted input, or one past the last.
  ValueId input(size_t index) const;
  // Each output that the node has must be set, to a value of the type that its rule gave. Any other is
  // ignored.
  void set_output(size_t index, ValueId value);

  ValueId add(std::string_view op, std::vector<ValueId> inputs, std::vector<Attribute> attributes = {});
  std::vector<ValueId> add_with_outputs(size_t count, std::string_view op, std::vector<ValueId> inputs,
                                        std::vector<Attribute> attributes = {});

  // A failure to allocate it fails the expansion.
  ValueId constant(Result<Tensor> tensor);
  ValueId scalar(float value);
  ValueId integers(const std::vector<int64_t>& values);

  // A 0 in `shape` is a size of zero.
  ValueId reshape(ValueId value, const Shape& shape);
  ValueId transpose(ValueId value, std::vector<int64_t> order);
  ValueId slice(ValueId value, int64_t axis, int64_t begin, int64_t end);
  ValueId cast(ValueId value, DType dtype);

  // Its inputs and outputs are those that the node has, in order.
  Result<Graph> finish() &&;

 private:
  Graph graph_;
  std::vector<ValueId> inputs_;
  std::vector<std::optional<ValueId>> outputs_;  // Empty where the node omits it.
  Status status_;
};

// Of a node whose rule has `expand`.
Result<Graph> expansion_of(const NodeFacts& node);

}  // namespace cuelight
