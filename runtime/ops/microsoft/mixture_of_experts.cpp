#include "cuelight/runtime/ops/microsoft/mixture_of_experts.h"

#include <array>
#include <bit>
#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/experts.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight {
namespace {

constexpr std::string_view kQuantizedMixture = "com.microsoft.QMoE";
constexpr size_t kAbsentMixtureInput = SIZE_MAX;

// Where a node has the operands of one of an expert's two layers.
struct ExpertLayerInputs {
  std::string_view name;
  size_t weights, bias, scales = kAbsentMixtureInput, zeros = kAbsentMixtureInput;
};

struct Mixture {
  enum Input : uint8_t { kTokens, kLogits, kRouterWeights = 14 };
  enum class Activation : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiglu };

  bool is_quantized = false;
  int64_t tokens = 0, hidden = 0, experts = 0, k = 0;
  Activation activation = Activation::kRelu;
  std::array<ExpertProduct, 2> layers;

  ExpertLayerInputs inputs(size_t layer) const {
    using Inputs = ExpertLayerInputs;
    if (is_quantized) return layer == 0 ? Inputs{"fc1", 2, 4, 3, 11} : Inputs{"fc2", 5, 7, 6, 12};
    return layer == 0 ? Inputs{"fc1", 2, 3} : Inputs{"fc2", 4, 5};
  }
};

Status refuse_other_mixtures(const NodeFacts& node, const Mixture& mixture) {
  const Attributes& attributes = node.attributes();
  const auto* type = attributes.find<std::string>("quant_type");
  if (type && *type != "int") return unsupported("quant_type is '{}', but only 'int' is supported", *type);
  if (attributes.integer("weights_prepacked", 0) > 0)
    return unsupported("its weights are prepacked for one of ONNX Runtime's kernels");

  const auto refuse = [](std::string_view what) {
    return unsupported("it has {}, which ONNX Runtime honours only on a GPU", what);
  };
  for (size_t input = mixture.inputs(1).bias + 1; input < node.input_count(); ++input) {
    const bool is_read = input == mixture.inputs(0).zeros || input == mixture.inputs(1).zeros ||
                         input == Mixture::kRouterWeights;
    if (is_read || !node.has_input(input)) continue;
    if (input < Mixture::kRouterWeights) return refuse("inputs for fc3");
    return invalid("it has global or activation scales, which integer weights do not take");
  }
  for (const std::string_view name : {"use_sparse_mixer", "swiglu_limit_after_activation"}) {
    if (attributes.integer(name, 0) != 0) return refuse(name);
  }
  const int64_t fusion = attributes.integer("swiglu_fusion", 0);
  if (mixture.activation == Mixture::Activation::kSwiglu && fusion != 1)
    return refuse(fmt::format("swiglu_fusion {} in place of 1", fusion));
  return {};
}

Result<int64_t> expert_bits(const NodeFacts& node, std::string_view layer) {
  const int64_t bits = node.attributes().integer(fmt::format("{}_expert_weight_bits", layer),
                                                 node.attributes().integer("expert_weight_bits", 4));
  if (bits == 2 || bits == 4 || bits == 8) return bits;
  return unsupported("the weights of {} have {} bits, but must have 2, 4 or 8", layer, bits);
}

int64_t expert_weights_per_element(const ExpertProduct& layer) {
  return layer.bits == 0 ? 1 : 8 / layer.bits;
}

Status read_expert_scales(const NodeFacts& node, const ExpertLayerInputs& inputs, int64_t experts,
                          ExpertProduct& layer) {
  const std::string scales_name = fmt::format("{}_scales", inputs.name);
  const std::string zeros_name = fmt::format("{}_zero_points", inputs.name);
  if (!node.has_input(inputs.scales)) return invalid("{} is required", scales_name);
  CUELIGHT_TRY(expect_float32(node, {inputs.scales}));
  CUELIGHT_TRY(expect_input_dtype(node, inputs.zeros, zeros_name, {DType::kUint8}));
  CUELIGHT_ASSIGN(const int64_t block, integer_attribute(node, "block_size", 0, 0, int64_t{1} << 30));
  if (block != 0 && (block < 16 || !std::has_single_bit(static_cast<uint64_t>(block))))
    return invalid("block_size is {}, but must be 0 or a power of two from 16", block);

  Shape scales{experts, layer.columns};
  if (block > 0 && node.input(inputs.scales).shape.size() == 3) {
    layer.block = block;
    scales.push_back(ceil_div(layer.depth, block));
    // ONNX Runtime also rounds unasked, for 2 and 8 bits. Here lower precision is never a default.
    layer.allows_int8 = layer.bits > 2 && node.attributes().integer("accuracy_level", 0) == 4 ? 1 : 0;
  }
  // A whole row's scale may have an axis of its own.
  if (layer.block > 0 || node.input(inputs.scales).shape != Shape{experts, layer.columns, 1})
    CUELIGHT_TRY(expect_input_shape(node, inputs.scales, scales_name, scales));
  scales.back() = ceil_div(scales.back(), expert_weights_per_element(layer));
  return expect_input_shape(node, inputs.zeros, zeros_name, scales);
}

Status read_expert_layer(const NodeFacts& node, const ExpertLayerInputs& inputs, int64_t experts,
                         ExpertProduct& layer) {
  const std::string name = fmt::format("{}_experts_weights", inputs.name);
  const int64_t packing = expert_weights_per_element(layer);
  if (layer.depth % packing != 0)
    return invalid("{} has rows of {} weights, which do not fill whole bytes", name, layer.depth);
  // Older files have the same bytes under the shape of their transpose.
  if (layer.columns % packing != 0 ||
      node.input(inputs.weights).shape != Shape{experts, layer.depth, layer.columns / packing}) {
    CUELIGHT_TRY(
        expect_input_shape(node, inputs.weights, name, {experts, layer.columns, layer.depth / packing}));
  }
  CUELIGHT_TRY(expect_float32(node, {inputs.bias}));
  CUELIGHT_TRY(expect_input_shape(node, inputs.bias, fmt::format("{}_experts_bias", inputs.name),
                                  {experts, layer.columns}));
  if (layer.bits == 0) return expect_float32(node, {inputs.weights});
  CUELIGHT_TRY(expect_input_dtype(node, inputs.weights, name, {DType::kUint8}));
  return read_expert_scales(node, inputs, experts, layer);
}

Status read_expert_layers(const NodeFacts& node, Mixture& mixture) {
  for (size_t layer = 0; layer < mixture.layers.size(); ++layer) {
    const ExpertLayerInputs inputs = mixture.inputs(layer);
    if (!node.has_input(inputs.weights) || node.input(inputs.weights).size() == 0)
      return invalid("{}_experts_weights is missing or empty", inputs.name);
    mixture.layers[layer].tile_routes = std::min(mixture.tokens, ExpertTile::kMostRoutes);
    CUELIGHT_TRY(expect_input_rank(node, inputs.weights, fmt::format("{}_experts_weights", inputs.name), 3));
    if (const int64_t experts = node.input(inputs.weights).shape[0]; experts != mixture.experts) {
      return invalid("{}_experts_weights has {} experts, but router_probs has {}", inputs.name, experts,
                     mixture.experts);
    }
    if (!mixture.is_quantized) continue;
    CUELIGHT_ASSIGN(mixture.layers[layer].bits, expert_bits(node, inputs.name));
  }
  ExpertProduct& up = mixture.layers[0];
  ExpertProduct& down = mixture.layers[1];
  up.depth = down.columns = mixture.hidden;
  down.depth = node.input(mixture.inputs(1).weights).size() * expert_weights_per_element(down) /
               mixture.experts / mixture.hidden;
  up.columns = down.depth * (mixture.activation == Mixture::Activation::kSwiglu ? 2 : 1);
  CUELIGHT_TRY(read_expert_layer(node, mixture.inputs(1), mixture.experts, down));
  return read_expert_layer(node, mixture.inputs(0), mixture.experts, up);
}

Result<Mixture> mixture_of(const NodeFacts& node) {
  using enum Mixture::Input;
  Mixture mixture{.is_quantized = node.node().op == kQuantizedMixture};
  CUELIGHT_ASSIGN(
      mixture.activation,
      choice<Mixture::Activation>(node, "activation_type", {"relu", "gelu", "silu", "identity", "swiglu"}));
  CUELIGHT_TRY(refuse_other_mixtures(node, mixture));
  CUELIGHT_TRY(expect_float32(node, {kTokens, kLogits, kRouterWeights}));
  const Shape& shape = node.input(kTokens).shape;
  if ((shape.size() != 2 && shape.size() != 3) || shape.back() == 0)
    return invalid("input has shape {}, but must have 2 or 3 axes, the last not empty", to_string(shape));
  mixture.hidden = shape.back();
  mixture.tokens = node.input(kTokens).size() / mixture.hidden;
  CUELIGHT_TRY(expect_input_rank(node, kLogits, "router_probs", 2));
  mixture.experts = node.input(kLogits).shape[1];
  CUELIGHT_TRY(expect_input_shape(node, kLogits, "router_probs", {mixture.tokens, mixture.experts}));
  CUELIGHT_TRY(expect_input_shape(node, kRouterWeights, "router_weights", {mixture.tokens, mixture.experts}));
  mixture.k = node.attributes().integer("k", 1);
  if (mixture.k < 1 || mixture.k > mixture.experts)
    return invalid("k is {}, but must be from 1 to the number of experts, {}", mixture.k, mixture.experts);
  CUELIGHT_TRY(read_expert_layers(node, mixture));
  return mixture;
}

Result<Types> infer_mixture(const NodeFacts& node) {
  CUELIGHT_TRY(mixture_of(node));
  return Types{node.input(Mixture::kTokens)};
}

double mixture_multiply_adds(const NodeFacts& node, const TensorType& /*output*/) {
  const Mixture mixture = *mixture_of(node);
  double per_route = 0;
  for (const ExpertProduct& layer : mixture.layers)
    per_route += static_cast<double>(layer.depth * layer.columns);
  return per_route * static_cast<double>(mixture.tokens * mixture.k);
}

// Gates and linear parts alternate along each row of `x`, which gives a result of `shape`.
ValueId interleaved_swiglu(const Attributes& attributes, Expansion& expansion, ValueId x,
                           const Shape& shape) {
  const ValueId pairs = expansion.reshape(x, {element_count(shape), 2});
  const auto part = [&](int64_t index) {
    return expansion.reshape(expansion.slice(pairs, 1, index, index + 1), shape);
  };
  ValueId gate = part(0);
  ValueId linear = part(1);
  if (const float limit = attributes.real("swiglu_limit", INFINITY); limit != INFINITY) {
    gate = expansion.add("Min", {gate, expansion.scalar(limit)});
    linear = expansion.add("Clip", {linear, expansion.scalar(-limit), expansion.scalar(limit)});
  }
  const float alpha = attributes.real("activation_alpha", 1);
  const ValueId scaled = alpha == 1 ? gate : expansion.add("Mul", {gate, expansion.scalar(alpha)});
  if (const float beta = attributes.real("activation_beta", 0); beta != 0)
    linear = expansion.add("Add", {linear, expansion.scalar(beta)});
  return expansion.add("Mul", {expansion.add("Mul", {gate, expansion.add("Sigmoid", {scaled})}), linear});
}

ValueId activate_experts(const NodeFacts& node, const Mixture& mixture, Expansion& expansion, ValueId x) {
  switch (mixture.activation) {
    case Mixture::Activation::kRelu:
      return expansion.add("Relu", {x});
    case Mixture::Activation::kGelu:
      return expansion.add("Gelu", {x}, {{"approximate", std::string("tanh")}});
    case Mixture::Activation::kSilu:
      return expansion.add("Mul", {x, expansion.add("Sigmoid", {x})});
    case Mixture::Activation::kSwiglu:
      return interleaved_swiglu(node.attributes(), expansion, x,
                                {mixture.tokens * mixture.k, mixture.layers[1].depth});
    case Mixture::Activation::kIdentity:
      break;
  }
  return x;
}

Status expand_mixture(const NodeFacts& node, Expansion& expansion) {
  using enum Mixture::Input;
  CUELIGHT_ASSIGN(const Mixture mixture, mixture_of(node));
  // ONNX Runtime's QMoE takes the softmax of the chosen logits alone, whatever the attribute says.
  const bool normalizes = node.attributes().integer("normalize_routing_weights", 0) == 1 ||
                          (mixture.is_quantized && !node.has_input(kRouterWeights));
  const std::vector<ValueId> chosen = expansion.add_with_outputs(
      2, ChooseExperts::kName, {expansion.input(kLogits), expansion.input(kRouterWeights)},
      {{"k", mixture.k}, {"normalizes", int64_t{normalizes}}});
  const std::vector<ValueId> sorted =
      expansion.add_with_outputs(3, SortRoutes::kName, {chosen[0]}, {{"experts", mixture.experts}});
  const auto apply_layer = [&](size_t layer, ValueId routes) {
    const ExpertLayerInputs inputs = mixture.inputs(layer);
    return expansion.add(
        ExpertProduct::kName,
        {routes, sorted[SortRoutes::kTiles], expansion.input(inputs.weights), expansion.input(inputs.bias),
         expansion.input(inputs.scales), expansion.input(inputs.zeros)},
        mixture.layers[layer].attributes());
  };
  const ValueId tokens = expansion.reshape(expansion.input(kTokens), {mixture.tokens, mixture.hidden});
  const ValueId inner = apply_layer(0, expansion.add("Gather", {tokens, sorted[SortRoutes::kTokens]}));
  const ValueId answers = apply_layer(1, activate_experts(node, mixture, expansion, inner));
  const ValueId weights = expansion.reshape(chosen[1], {mixture.tokens, 1, mixture.k});
  const ValueId sums =
      expansion.add("MatMul", {weights, expansion.add("Gather", {answers, sorted[SortRoutes::kPlaces]})});
  expansion.set_output(0, expansion.reshape(sums, node.input(kTokens).shape));
  return {};
}

}  // namespace

void add_mixture_of_experts_rules(Rules& rules) {
  OpRule rule{.name = "com.microsoft.MoE",
              .inputs = {3, 8},
              .attributes = {{"activation_alpha", kFloat},
                             {"activation_beta", kFloat},
                             {"activation_type", kString},
                             {"k", kInt},
                             {"normalize_routing_weights", kInt},
                             {"swiglu_fusion", kInt},
                             {"swiglu_limit", kFloat},
                             {"swiglu_limit_after_activation", kInt},
                             {"use_sparse_mixer", kInt}},
              .infer = infer_mixture,
              .multiply_adds = mixture_multiply_adds,
              .expand = expand_mixture};
  rules.push_back(rule);
  rule.name = kQuantizedMixture;
  rule.inputs = {3, 21};
  rule.attributes.insert(rule.attributes.end(), {{"accuracy_level", kInt},
                                                 {"block_size", kInt},
                                                 {"expert_weight_bits", kInt},
                                                 {"fc1_expert_weight_bits", kInt},
                                                 {"fc2_expert_weight_bits", kInt},
                                                 {"fc3_expert_weight_bits", kInt},
                                                 {"quant_type", kString},
                                                 {"weights_prepacked", kInt}});
  rules.push_back(std::move(rule));
  add_expert_rules(rules);
}

}  // namespace cuelight
