#include "cuelight/runtime/ops/transformer/causal_convolution.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_causal_convolution(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_TRY(exact_choice(node, "activation", {"none", "silu", "swish"}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 3));
  CUELIGHT_TRY(expect_input_rank(node, 1, "the weight", 3));
  const Shape& x = node.input(0).shape;
  const int64_t taps = std::max<int64_t>(node.input(1).shape[2], 1);
  CUELIGHT_ASSIGN(const int64_t dilation, integer_attribute(node, "dilation", 1, 1, INT64_MAX / taps));
  const Shape state{x[0], x[1], (taps - 1) * dilation};
  CUELIGHT_TRY(expect_input_shape(node, 1, "the weight", {x[1], 1, taps}));
  CUELIGHT_TRY(expect_input_shape(node, 2, "the bias", {x[1]}));
  CUELIGHT_TRY(expect_input_shape(node, 3, "past_state", state));
  return Types{node.input(0), {DType::kFloat32, state}};
}

}  // namespace

void add_causal_convolution_rules(Rules& rules) {
  OpRule rule{.name = "CausalConvWithState",
              .since = 27,
              .inputs = {2, 4},
              .outputs = {1, 2},
              .attributes = {{"activation", kString}},
              .infer = infer_causal_convolution,
              .multiply_adds = convolution_multiply_adds<1>};
  rules.push_back(rule);
  rule.name = kDilatedCausalConv;
  rule.since = 1;
  rule.attributes.push_back({"dilation", kInt});
  rules.push_back(std::move(rule));
}

}  // namespace cuelight
