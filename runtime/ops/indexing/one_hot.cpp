#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_one_hot(const NodeFacts& node) {
  const TensorType& indices = node.input(0);
  if (!is_floating(indices.dtype)) CUELIGHT_TRY(expect_number(indices.dtype));
  if (node.input(1).size() != 1) return invalid("depth must have one element");
  if (node.input(2).size() != 2) return invalid("values must have two elements");
  const double depth = node.constant(1)->as_double(0);
  if (!(depth >= 0 && depth <= kMaxTensorBytes)) return invalid("no axis can have a depth of {}", depth);
  CUELIGHT_ASSIGN(const int64_t axis,
                  normalize_axis(node.attributes().integer("axis", -1), indices.rank() + 1));
  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, static_cast<int64_t>(depth));
  return one_output(node.input(2).dtype, std::move(shape));
}

Result<Types> infer_eye_like(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  if (input.rank() != 2) return invalid("the input has shape {}, but needs two axes", to_string(input.shape));
  CUELIGHT_ASSIGN(const DType dtype, element_type_attribute(node, "dtype", input.dtype));
  return one_output(dtype, input.shape);
}

}  // namespace

void add_one_hot_rules(Rules& rules) {
  rules.push_back({.name = "OneHot",
                   .since = 9,
                   .inputs = {3, 3},
                   .attributes = {{"axis", kInt}},
                   .infer = infer_one_hot,
                   .shape_inputs = {1}});
  rules.push_back(
      {.name = "EyeLike", .since = 9, .attributes = {{"dtype", kInt}, {"k", kInt}}, .infer = infer_eye_like});
}

}  // namespace cuelight
