#include "cuelight/runtime/ops/microsoft/experts.h"

#include "cuelight/runtime/ops/common/integer_fields.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/matrix/matmul.h"

namespace cuelight {
namespace {

constexpr IntegerField<ExpertProduct> kExpertProductFields[] = {
    {"columns", &ExpertProduct::columns}, {"depth", &ExpertProduct::depth},
    {"bits", &ExpertProduct::bits},       {"tile_routes", &ExpertProduct::tile_routes},
    {"block", &ExpertProduct::block},     {"allows_int8", &ExpertProduct::allows_int8}};

Result<Types> infer_choose_experts(const NodeFacts& node) {
  using enum ChooseExperts::Input;
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_TRY(expect_input_rank(node, kLogits, "router_probs", 2));
  const Shape& logits = node.input(kLogits).shape;
  CUELIGHT_TRY(expect_input_shape(node, kWeights, "router_weights", logits));
  CUELIGHT_ASSIGN(const int64_t k, integer_attribute(node, "k", 1, 1, logits[1]));
  return Types{{DType::kInt64, {logits[0], k}}, {DType::kFloat32, {logits[0], k}}};
}

Result<Types> infer_sort_routes(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kInt64}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the chosen experts", 2));
  CUELIGHT_ASSIGN(const int64_t experts, integer_attribute(node, "experts", 1, 1, INT32_MAX));
  const int64_t routes = node.input(0).size();
  // Only an expert's last tile can be short.
  const int64_t tiles = std::min(routes, routes / ExpertTile::kMostRoutes + experts);
  return Types{{DType::kInt64, {routes}}, node.input(0), {DType::kInt64, {tiles, ExpertTile::kColumns}}};
}

// The rules of MoE and QMoE have checked the weights.
Result<Types> infer_expert_product(const NodeFacts& node) {
  using enum ExpertProduct::Input;
  CUELIGHT_ASSIGN(const ExpertProduct product, expert_product_of(node));
  CUELIGHT_TRY(expect_input_rank(node, kRoutes, "the routes", 2));
  const int64_t routes = node.input(kRoutes).shape[0];
  CUELIGHT_TRY(
      expect_input_type(node, kRoutes, "the routes are", {DType::kFloat32, {routes, product.depth}}));
  return one_output(DType::kFloat32, {routes, product.columns});
}

}  // namespace

std::vector<Attribute> ExpertProduct::attributes() const {
  return fields_as_attributes<ExpertProduct>(*this, kExpertProductFields);
}

Result<ExpertProduct> expert_product_of(const NodeFacts& node) {
  return read_fields<ExpertProduct>(node, kExpertProductFields, INT32_MAX);
}

void add_expert_rules(Rules& rules) {
  rules.push_back({.name = ChooseExperts::kName,
                   .inputs = {1, 2},
                   .outputs = {2, 2},
                   .attributes = {{"k", kInt}, {"normalizes", kInt}},
                   .infer = infer_choose_experts});
  rules.push_back({.name = SortRoutes::kName,
                   .outputs = {3, 3},
                   .attributes = {{"experts", kInt}},
                   .infer = infer_sort_routes});
  rules.push_back({.name = ExpertProduct::kName,
                   .inputs = {3, 6},
                   .infer = infer_expert_product,
                   .multiply_adds = product_multiply_adds});
  for (const auto& field : kExpertProductFields) rules.back().attributes.push_back({field.first, kInt});
}

}  // namespace cuelight
