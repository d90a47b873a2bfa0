#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/common/window.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<TensorType> pooled_type(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const Window window, pooling_window(node));
  const TensorType& input = node.input(0);
  return TensorType{input.dtype, window.output_shape(input.shape, input.shape[1])};
}

Result<Types> infer_max_pool(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(integer_attribute(node, "storage_order", 0, 0, 1));
  CUELIGHT_ASSIGN(const TensorType type, pooled_type(node));
  Types types = {type};
  types.resize(node.node().outputs.size(), {DType::kInt64, type.shape});
  return types;
}

Result<Types> infer_average_pool(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const TensorType type, pooled_type(node));
  return Types{type};
}

Result<Types> infer_global_pool(const NodeFacts& node) {
  CUELIGHT_TRY(expect_feature_map(node));
  TensorType type = node.input(0);
  std::fill(type.shape.begin() + 2, type.shape.end(), 1);
  return Types{type};
}

template <Result<Types> (*infer)(const NodeFacts&)>
Result<Types> with_exponent(const NodeFacts& node) {
  CUELIGHT_TRY(integer_attribute(node, "p", 2, 1));
  return infer(node);
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  const auto pool_attributes = [](std::string_view flag) {
    return window_attributes({{"kernel_shape", kInts, true}, {"ceil_mode", kInt}, {flag, kInt}});
  };
  const auto add = [&](OpRule rule) {
    rule.layout = LayoutUse::kChannelsLast;
    rules.push_back(std::move(rule));
  };
  add({.name = "MaxPool",
       .outputs = {1, 2},
       .attributes = pool_attributes("storage_order"),
       .infer = infer_max_pool});
  add({.name = "AveragePool",
       .attributes = pool_attributes("count_include_pad"),
       .infer = infer_average_pool});
  add({.name = "LpPool",
       .since = 2,
       .attributes = pool_attributes("p"),
       .infer = with_exponent<infer_average_pool>});
  add({.name = "GlobalLpPool",
       .since = 2,
       .attributes = {{"p", kInt}},
       .infer = with_exponent<infer_global_pool>});
  add({.name = "GlobalAveragePool", .infer = infer_global_pool});
  add({.name = "GlobalMaxPool", .infer = infer_global_pool});
}

}  // namespace cuelight
