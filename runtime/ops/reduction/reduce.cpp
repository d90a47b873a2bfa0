#include "cuelight/runtime/ops/reduction/reduce.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// As in PyTorch, a scalar counts as having one axis.
Result<int64_t> reducible_axis(const NodeFacts& node, int64_t axis) {
  const int64_t rank = node.input(0).rank();
  return rank == 0 && (axis == 0 || axis == -1) ? 0 : normalize_axis(axis, rank);
}

Result<Types> reduced_output(const NodeFacts& node, DType dtype) {
  CUELIGHT_ASSIGN(const AxisSet axes, reduced_axes(node));
  const bool keeps_axes = node.attributes().integer("keepdims", 1) != 0;
  const Shape& input = node.input(0).shape;
  Shape shape;
  shape.reserve(input.size());
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!axes[axis] || keeps_axes) shape.push_back(axes[axis] ? 1 : input[axis]);
  }
  return one_output(dtype, std::move(shape));
}

Result<Types> infer_arithmetic(const NodeFacts& node) {
  CUELIGHT_TRY(expect_number(node.input(0).dtype));
  return reduced_output(node, node.input(0).dtype);
}

Result<Types> infer_extreme(const NodeFacts& node) {
  return node.input(0).dtype == DType::kBool ? reduced_output(node, DType::kBool) : infer_arithmetic(node);
}

Result<Types> infer_position(const NodeFacts& node) {
  CUELIGHT_TRY(expect_number(node.input(0).dtype));
  CUELIGHT_ASSIGN(Types types, reduced_output(node, DType::kInt64));
  if (node.input(0).size() == 0 && types[0].size() > 0) {
    return invalid("axis {} of {} has no element to choose", *axis_attribute(node, 0),
                   to_string(node.input(0).shape));
  }
  return types;
}

}  // namespace

Result<AxisSet> reduced_axes(const NodeFacts& node) {
  AxisSet set;
  if (node.node().op.starts_with("Arg")) {
    CUELIGHT_ASSIGN(const int64_t axis, reducible_axis(node, node.attributes().integer("axis", 0)));
    return set.set(axis);
  }
  CUELIGHT_ASSIGN(const Shape axes, listed_integers(node, "axes", 1));
  if (axes.empty() && node.attributes().integer("noop_with_empty_axes", 0) == 0) return set.set();
  for (const int64_t listed : axes) {
    CUELIGHT_ASSIGN(const int64_t axis, reducible_axis(node, listed));
    set.set(axis);
  }
  return set;
}

void add_reduce_rules(Rules& rules) {
  for (const std::string_view name :
       {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
        "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"}) {
    rules.push_back({.name = name,
                     .inputs = {1, 2},
                     .attributes = {{"axes", kInts}, {"keepdims", kInt}, {"noop_with_empty_axes", kInt}},
                     .infer = name == "ReduceMax" || name == "ReduceMin" ? infer_extreme : infer_arithmetic,
                     .shape_inputs = {1}});
  }
  for (const std::string_view name : {"ArgMax", "ArgMin"}) {
    rules.push_back({.name = name,
                     .attributes = {{"axis", kInt}, {"keepdims", kInt}, {"select_last_index", kInt}},
                     .infer = infer_position});
  }
}

}  // namespace cuelight
