#include "cuelight/runtime/ops/microsoft/contrib_tensors.h"

#include "cuelight/runtime/ops/common/alias.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/matrix/matmul.h"

namespace cuelight {
namespace {

Result<Types> infer_expand_dims(const NodeFacts& node) {
  TensorType type = node.input(0);
  CUELIGHT_ASSIGN(const int64_t given, single_integer(node, 1, "the axis"));
  CUELIGHT_ASSIGN(const int64_t axis, normalize_axis(given, type.rank() + 1));
  type.shape.insert(type.shape.begin() + axis, 1);
  return Types{type};
}

Result<Types> infer_distances(const NodeFacts& node) {
  CUELIGHT_TRY(exact_choice(node, "metric", {"sqeuclidean", "euclidean"}));
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_TRY(expect_input_rank(node, 0, "A", 2));
  CUELIGHT_TRY(expect_input_rank(node, 1, "B", 2));
  const Shape& a = node.input(0).shape;
  const Shape& b = node.input(1).shape;
  CUELIGHT_TRY(expect_input_shape(node, 1, "B", {b[0], a[1]}));
  return one_output(node.input(0).dtype, {a[0], b[0]});
}

// |a|^2 - 2 a b + |b|^2, which rounding may take below 0.
Status expand_distances(const NodeFacts& node, Expansion& expansion) {
  const auto squares = [&](size_t input, int64_t keeps_axis) {
    return expansion.add("ReduceSumSquare", {expansion.input(input), expansion.integers({1})},
                         {{"keepdims", keeps_axis}});
  };
  const ValueId product = expansion.add("Gemm", {expansion.input(0), expansion.input(1), squares(0, 1)},
                                        {{"alpha", -2.0F}, {"transB", int64_t{1}}});
  const ValueId square = expansion.add("Relu", {expansion.add("Add", {product, squares(1, 0)})});
  const bool takes_root = node.attributes().text("metric", "") == "euclidean";
  expansion.set_output(0, takes_root ? expansion.add("Sqrt", {square}) : square);
  return {};
}

}  // namespace

void add_contrib_tensors_rules(Rules& rules) {
  const auto add_namesake = [&](std::string_view name, Arity inputs, std::vector<AttributeRule> attributes) {
    rules.push_back({.name = name,
                     .inputs = inputs,
                     .attributes = std::move(attributes),
                     .infer = infer_as_namesake,
                     .expand = expand_as_namesake});
  };
  add_namesake("com.microsoft.GatherND", {2, 2}, {});
  add_namesake("com.microsoft.GridSample", {2, 2},
               {{"align_corners", kInt}, {"mode", kString}, {"padding_mode", kString}});
  add_namesake("com.microsoft.Trilu", {1, 2}, {{"upper", kInt}});
  rules.push_back({.name = "com.microsoft.ExpandDims",
                   .inputs = {2, 2},
                   .infer = infer_expand_dims,
                   .shape_inputs = {1},
                   .is_view = true});
  rules.push_back({.name = "com.microsoft.CDist",
                   .inputs = {2, 2},
                   .attributes = {{"metric", kString}},
                   .infer = infer_distances,
                   .multiply_adds = product_multiply_adds,
                   .expand = expand_distances});
}

}  // namespace cuelight
