#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_top_k(const NodeFacts& node) {
  const int64_t* attribute = node.attributes().find<int64_t>("k");
  if (node.has_input(1) == (attribute != nullptr)) {
    return invalid("k must be given once: as an attribute before opset 10, and as an input from then on");
  }
  CUELIGHT_ASSIGN(const int64_t k, single_integer(node, 1, "k", attribute ? *attribute : 0));
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, -1));
  Shape shape = node.input(0).shape;
  if (k < 0 || k > shape[axis]) return invalid("k is {}, but axis {} has {} elements", k, axis, shape[axis]);
  shape[axis] = k;
  CUELIGHT_TRY(expect_number(node.input(0).dtype));
  return Types{{node.input(0).dtype, shape}, {DType::kInt64, shape}};
}

Result<Types> infer_hardmax(const NodeFacts& node) {
  // The axes are those of a Softmax, except that a scalar has none.
  CUELIGHT_TRY(axis_attribute(node, node.opset() < 13 ? 1 : -1));
  CUELIGHT_TRY(expect_reals(node));
  return Types{node.input(0)};
}

}  // namespace

void add_top_k_rules(Rules& rules) {
  rules.push_back({.name = "TopK",
                   .inputs = {1, 2},
                   .outputs = {2, 2},
                   .attributes = {{"axis", kInt}, {"k", kInt}, {"largest", kInt}, {"sorted", kInt}},
                   .infer = infer_top_k,
                   .shape_inputs = {1}});
  rules.push_back({.name = "Hardmax", .attributes = {{"axis", kInt}}, .infer = infer_hardmax});
}

}  // namespace cuelight
