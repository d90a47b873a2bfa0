#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/attention_layers.h"
#include "cuelight/runtime/ops/transformer/causal_convolution.h"

// The layers around a linear attention: CausalConvWithState, LinearAttentionGate, GatedRMSNorm and GatedAdd.

namespace cuelight {
namespace {

struct StatefulConvolution {
  enum Input : uint8_t { kX, kWeights, kBias, kPast };

  bool is_channels_last = false;
  int64_t channels = 0, dilation = 1;
  Shape state;
};

Result<StatefulConvolution> stateful_convolution(const NodeFacts& node) {
  using enum StatefulConvolution::Input;
  const Attributes& attributes = node.attributes();
  CUELIGHT_TRY(expect_float32(node, {kX, kWeights, kBias, kPast}));
  CUELIGHT_TRY(exact_choice(node, "activation", {"none", "silu", "swish"}));
  CUELIGHT_ASSIGN(const int64_t channels_last, integer_attribute(node, "channels_last", 0, 0, 1));
  if (attributes.integer("ndim", 1) != 1)
    return unsupported("'ndim' must be 1, as for ONNX Runtime on a CPU");
  for (const std::string_view attribute :
       {"input_channel_offset", "input_channels", "state_length", "state_update_capacity", "state_window"}) {
    if (attributes.integer(attribute, 0) != 0)
      return unsupported("'{}' is set, which ONNX Runtime honours only on a GPU", attribute);
  }
  if (const int64_t layout = attributes.integer("state_channels_last", -1);
      layout != -1 && layout != channels_last)
    return unsupported("'state_channels_last' is set, which ONNX Runtime honours only on a GPU");
  if (node.has_output(2)) return unsupported("it has state_update, which ONNX Runtime gives only on a GPU");

  const TensorType& x = node.input(kX);
  StatefulConvolution convolution{.is_channels_last = channels_last == 1, .state = x.shape};
  if (!convolution.is_channels_last || x.rank() < 3)
    CUELIGHT_TRY(expect_input_rank(node, kX, "the input", 3));
  CUELIGHT_TRY(expect_input_rank(node, kWeights, "the weight", 3));
  convolution.channels = convolution.is_channels_last ? size_between(x.shape, 2, x.rank()) : x.shape[1];
  const int64_t taps = std::max<int64_t>(node.input(kWeights).shape[2], 1);
  CUELIGHT_ASSIGN(convolution.dilation, integer_attribute(node, "dilation", 1, 1, INT64_MAX / taps));
  convolution.state[convolution.is_channels_last ? 1 : 2] = (taps - 1) * convolution.dilation;
  CUELIGHT_TRY(expect_input_shape(node, kWeights, "the weight", {convolution.channels, 1, taps}));
  CUELIGHT_TRY(expect_input_shape(node, kBias, "the bias", {convolution.channels}));
  CUELIGHT_TRY(expect_input_shape(node, kPast, "past_state", convolution.state));
  return convolution;
}

Result<Types> infer_stateful_convolution(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const StatefulConvolution convolution, stateful_convolution(node));
  return Types{node.input(0), {DType::kFloat32, convolution.state}, {DType::kFloat32, {0}}};
}

Status expand_stateful_convolution(const NodeFacts& node, Expansion& expansion) {
  using enum StatefulConvolution::Input;
  CUELIGHT_ASSIGN(const StatefulConvolution convolution, stateful_convolution(node));
  const auto channels_first = [&](size_t input) {
    if (!convolution.is_channels_last || !node.has_input(input)) return expansion.input(input);
    const Shape& shape = node.input(input).shape;
    return expansion.transpose(
        expansion.reshape(expansion.input(input), {shape[0], shape[1], convolution.channels}), {0, 2, 1});
  };
  const std::vector<ValueId> results = expansion.add_with_outputs(
      node.has_output(1) ? 2 : 1, kDilatedCausalConv,
      {channels_first(kX), expansion.input(kWeights), expansion.input(kBias), channels_first(kPast)},
      {{"activation", node.attributes().text("activation", "none")}, {"dilation", convolution.dilation}});
  for (size_t output = 0; output < results.size(); ++output) {
    ValueId result = results[output];
    if (convolution.is_channels_last) {
      result = expansion.reshape(expansion.transpose(result, {0, 2, 1}),
                                 output == 0 ? node.input(kX).shape : convolution.state);
    }
    expansion.set_output(output, result);
  }
  return {};
}

// The size of the first input's last axis.
Result<int64_t> gated_width(const NodeFacts& node) {
  if (node.input(0).rank() == 0) return invalid("the input is a scalar, and needs an axis");
  return node.input(0).shape.back();
}

Result<Types> infer_attention_gate(const NodeFacts& node) {
  CUELIGHT_TRY(expect_float32(node, {0, 1, 2, 3}));
  CUELIGHT_ASSIGN(const int64_t heads, gated_width(node));
  for (const size_t input : {1, 2}) {
    if (node.input(input).size() == heads) continue;
    return invalid("{} has {} elements, but there are {} heads", input == 1 ? "dt_bias" : "decay_scale",
                   node.input(input).size(), heads);
  }
  if (node.has_output(1)) {
    if (!node.has_input(3)) return invalid("the output beta needs the input b");
    CUELIGHT_TRY(expect_input_shape(node, 3, "b", node.input(0).shape));
  }
  return Types{node.input(0), node.input(0)};
}

Status expand_attention_gate(const NodeFacts& node, Expansion& expansion) {
  const auto per_head = [&](size_t input) {
    return expansion.reshape(expansion.input(input), {node.input(input).size()});
  };
  const ValueId step = expansion.add("Softplus", {expansion.add("Add", {expansion.input(0), per_head(1)})});
  expansion.set_output(0, expansion.add("Mul", {step, per_head(2)}));
  if (node.has_output(1)) expansion.set_output(1, expansion.add("Sigmoid", {expansion.input(3)}));
  return {};
}

Result<Types> infer_gated_norm(const NodeFacts& node) {
  CUELIGHT_TRY(expect_float32(node, {0, 1, 2}));
  CUELIGHT_TRY(exact_choice(node, "activation", {"silu", "swish", "sigmoid"}));
  CUELIGHT_ASSIGN(const int64_t width, gated_width(node));
  const int64_t group = node.input(1).size();
  if (group == 0 || width % group != 0)
    return invalid("scale has {} elements, which must divide the input's last axis of {}", group, width);
  CUELIGHT_TRY(expect_input_shape(node, 2, "gate", node.input(0).shape));
  return Types{node.input(0)};
}

Status expand_gated_norm(const NodeFacts& node, Expansion& expansion) {
  const int64_t group = node.input(1).size();
  const ValueId normalized =
      expansion.add("RMSNormalization",
                    {expansion.reshape(expansion.input(0), {node.input(0).size() / group, group}),
                     expansion.reshape(expansion.input(1), {group})},
                    {{"epsilon", node.attributes().real("epsilon", 1e-5F)}});
  const bool is_sigmoid = node.attributes().text("activation", "silu") == "sigmoid";
  const ValueId gate = expansion.add(is_sigmoid ? "Sigmoid" : "Swish", {expansion.input(2)});
  expansion.set_output(0, expansion.add("Mul", {expansion.reshape(normalized, node.input(0).shape), gate}));
  return {};
}

Result<Types> infer_gated_add(const NodeFacts& node) {
  if (node.has_input(3)) return unsupported("it has gate_weight, which ONNX Runtime honours only on a GPU");
  CUELIGHT_TRY(expect_float32(node, {0, 1, 2}));
  CUELIGHT_TRY(gated_width(node));
  Shape shape = node.input(0).shape;
  CUELIGHT_TRY(expect_input_shape(node, 1, "Y", shape));
  shape.back() = 1;
  CUELIGHT_TRY(expect_input_shape(node, 2, "gate", shape));
  return Types{node.input(0)};
}

Status expand_gated_add(const NodeFacts& /*node*/, Expansion& expansion) {
  const ValueId gated = expansion.add("Mul", {expansion.input(1), expansion.input(2)});
  expansion.set_output(0, expansion.add("Add", {expansion.input(0), gated}));
  return {};
}

}  // namespace

void add_gated_layers_rules(Rules& rules) {
  rules.push_back({.name = "com.microsoft.CausalConvWithState",
                   .inputs = {2, 4},
                   .outputs = {1, 3},
                   .attributes = {{"activation", kString},
                                  {"channels_last", kInt},
                                  {"dilation", kInt},
                                  {"input_channel_offset", kInt},
                                  {"input_channels", kInt},
                                  {"ndim", kInt},
                                  {"state_channels_last", kInt},
                                  {"state_length", kInt},
                                  {"state_update_capacity", kInt},
                                  {"state_window", kInt}},
                   .infer = infer_stateful_convolution,
                   .expand = expand_stateful_convolution});
  rules.push_back({.name = "com.microsoft.LinearAttentionGate",
                   .inputs = {3, 4},
                   .outputs = {1, 2},
                   .infer = infer_attention_gate,
                   .expand = expand_attention_gate});
  rules.push_back({.name = "com.microsoft.GatedRMSNorm",
                   .inputs = {3, 3},
                   .attributes = {{"activation", kString}, {"epsilon", kFloat}},
                   .infer = infer_gated_norm,
                   .expand = expand_gated_norm});
  rules.push_back({.name = "com.microsoft.GatedAdd",
                   .inputs = {3, 4},
                   .infer = infer_gated_add,
                   .expand = expand_gated_add});
}

}  // namespace cuelight
