#include "cuelight/runtime/ops/recurrent/recurrent.h"

#include <cctype>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

using enum RecurrentLayer::Input;
using Cell = RecurrentLayer::Cell;

constexpr std::string_view kQuantizedLstm = "com.microsoft.DynamicQuantizeLSTM";

struct NamedFunction {
  std::string_view name;
  int parameters;  // It takes alpha, or alpha and beta.
  GateFunction defaults;
};

Result<NamedFunction> gate_function_named(std::string_view name) {
  using enum GateFunction::Kind;
  static constexpr NamedFunction kFunctions[] = {{"Relu", 0, {kRelu}},
                                                 {"Tanh", 0, {kTanh}},
                                                 {"Sigmoid", 0, {kSigmoid}},
                                                 {"Affine", 2, {kAffine, 1, 0}},
                                                 {"LeakyRelu", 1, {kLeakyRelu, 0.01f}},
                                                 {"ThresholdedRelu", 1, {kThresholdedRelu, 1}},
                                                 {"ScaledTanh", 2, {kScaledTanh, 1, 1}},
                                                 {"HardSigmoid", 2, {kHardSigmoid, 0.2f, 0.5f}},
                                                 {"Elu", 1, {kElu, 1}},
                                                 {"Softsign", 0, {kSoftsign}},
                                                 {"Softplus", 0, {kSoftplus}}};
  // Some exporters write the names in lower case.
  const auto alike = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const NamedFunction& function : kFunctions) {
    if (std::ranges::equal(function.name, name, alike)) return function;
  }
  return invalid("'{}' is no activation of a recurrent layer", printable(name));
}

Result<std::vector<GateFunction>> gate_functions(const Attributes& attributes, const RecurrentLayer& layer) {
  std::vector<std::string> defaults{"Tanh"};
  if (layer.cell != Cell::kSimple) defaults.insert(defaults.begin(), "Sigmoid");
  if (layer.cell == Cell::kLstm) defaults.emplace_back("Tanh");
  const size_t count = defaults.size() * layer.directions;
  std::vector<std::string> names = attributes.get<std::vector<std::string>>("activations", {});
  // The default of RNN names two, whatever the direction.
  if (!names.empty() && names.size() != count && (layer.cell != Cell::kSimple || names.size() != 2))
    return invalid("it names {} activations, and needs {}", names.size(), count);

  const auto alphas = attributes.get<std::vector<float>>("activation_alpha", {});
  const auto betas = attributes.get<std::vector<float>>("activation_beta", {});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> functions(count);
  for (size_t index = 0; index < count; ++index) {
    CUELIGHT_ASSIGN(const NamedFunction named,
                    gate_function_named(names.empty() ? defaults[index % defaults.size()] : names[index]));
    functions[index] = named.defaults;
    if (named.parameters > 0 && alpha != alphas.end()) functions[index].alpha = *alpha++;
    if (named.parameters > 1 && beta != betas.end()) functions[index].beta = *beta++;
  }
  return functions;
}

Status read_attributes(const NodeFacts& node, RecurrentLayer& layer) {
  const Attributes& attributes = node.attributes();
  CUELIGHT_TRY(exact_choice(node, "direction", {"forward", "reverse", "bidirectional"}));
  const std::string direction = attributes.text("direction", "forward");
  layer.directions = direction == "bidirectional" ? 2 : 1;
  layer.last_runs_backward = direction != "forward";
  CUELIGHT_ASSIGN(layer.is_batch_first, integer_attribute(node, "layout", 0, 0, 1));
  if (const float* clip = attributes.find<float>("clip")) {
    if (!(*clip >= 0)) return invalid("clip is {}, and must be 0 or more", *clip);
    layer.clip = *clip;
  }
  layer.couples_forget = attributes.integer("input_forget", 0) != 0;
  layer.resets_after_product = attributes.integer("linear_before_reset", 0) != 0;
  CUELIGHT_ASSIGN(layer.functions, gate_functions(attributes, layer));
  return {};
}

// W or R, with its scales and zero points.
Status expect_quantized_gates(const NodeFacts& node, const RecurrentLayer& layer, size_t input,
                              size_t scales) {
  const std::string_view name = input == kWeights ? "W" : "R";
  const int64_t width = layer.gates * layer.hidden;
  CUELIGHT_TRY(expect_input_dtype(node, input, name, {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_shape(
      node, input, name, {layer.directions, input == kWeights ? layer.inputs : layer.hidden, width}));
  for (const size_t parameter : {scales, scales + 1}) {
    const std::string_view role = parameter == scales ? "scale" : "zero_point";
    if (!node.has_input(parameter)) return invalid("{}_{} is omitted, but it is required", name, role);
    const Shape& shape = node.input(parameter).shape;
    if (shape != Shape{layer.directions} && shape != Shape{layer.directions, width}) {
      return invalid("{0}_{1} has shape {2}, and must have [{3}] or [{3},{4}]", name, role, to_string(shape),
                     layer.directions, width);
    }
  }
  CUELIGHT_TRY(expect_same_dtype(node, scales + 1, input));
  return expect_float32(node, {kX, scales});
}

Status expect_gate_weights(const NodeFacts& node, const RecurrentLayer& layer) {
  if (layer.is_quantized) {
    CUELIGHT_TRY(expect_quantized_gates(node, layer, kRecurrence, RecurrentLayer::kRecurrenceScales));
    return expect_quantized_gates(node, layer, kWeights, RecurrentLayer::kWeightScales);
  }
  const int64_t width = layer.gates * layer.hidden;
  CUELIGHT_TRY(expect_reals_like_first(node, {kWeights, kRecurrence}));
  CUELIGHT_TRY(expect_input_shape(node, kRecurrence, "R", {layer.directions, width, layer.hidden}));
  return expect_input_shape(node, kWeights, "W", {layer.directions, width, layer.inputs});
}

Result<Types> infer_recurrent(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals_like_first(node, {kBias, kFirstHidden, kFirstCell, kPeepholes}));
  CUELIGHT_TRY(expect_input_dtype(node, kLengths, "sequence_lens", {DType::kInt32}));
  CUELIGHT_ASSIGN(const RecurrentLayer layer, recurrent_layer(node));
  const int64_t width = layer.gates * layer.hidden;
  Shape state{layer.directions, layer.batch, layer.hidden};
  if (layer.is_batch_first) std::swap(state[0], state[1]);
  CUELIGHT_TRY(expect_gate_weights(node, layer));
  CUELIGHT_TRY(expect_input_shape(node, kBias, "B", {layer.directions, 2 * width}));
  CUELIGHT_TRY(expect_input_shape(node, kLengths, "sequence_lens", {layer.batch}));
  CUELIGHT_TRY(expect_input_shape(node, kFirstHidden, "initial_h", state));
  CUELIGHT_TRY(expect_input_shape(node, kFirstCell, "initial_c", state));
  CUELIGHT_TRY(expect_input_shape(node, kPeepholes, "P", {layer.directions, 3 * layer.hidden}));
  Types types(3, {node.input(kX).dtype, state});
  Shape& all = types[RecurrentLayer::kAllHidden].shape;
  all.insert(all.begin() + (layer.is_batch_first ? 1 : 0), layer.steps);
  return types;
}

double recurrent_multiply_adds(const NodeFacts& node, const TensorType&) {
  const Shape& x = node.input(kX).shape;
  return static_cast<double>(x[0] * x[1]) *
         static_cast<double>(node.input(kWeights).size() + node.input(kRecurrence).size());
}

}  // namespace

Result<RecurrentLayer> recurrent_layer(const NodeFacts& node) {
  RecurrentLayer layer;
  if (node.node().op == "GRU") layer = {.cell = Cell::kGru, .gates = 3};
  if (node.node().op.ends_with("LSTM")) layer = {.cell = Cell::kLstm, .gates = 4};
  layer.is_quantized = node.node().op == kQuantizedLstm;
  CUELIGHT_TRY(read_attributes(node, layer));
  CUELIGHT_TRY(expect_input_rank(node, kX, "X", 3));
  CUELIGHT_TRY(expect_input_rank(node, kRecurrence, "R", 3));
  const Shape& x = node.input(kX).shape;
  layer.steps = x[layer.is_batch_first ? 1 : 0];
  layer.batch = x[layer.is_batch_first ? 0 : 1];
  layer.inputs = x[2];
  layer.hidden = node.input(kRecurrence).shape[layer.is_quantized ? 1 : 2];
  if (const int64_t hidden = node.attributes().integer("hidden_size", layer.hidden); hidden != layer.hidden)
    return invalid("hidden_size is {}, but R has shape {}", hidden, to_string(node.input(kRecurrence).shape));
  return layer;
}

void add_recurrent_rules(Rules& rules) {
  const auto add = [&](std::string_view name, int inputs, int outputs,
                       std::vector<AttributeRule> attributes) {
    attributes.insert(attributes.end(), {{"activation_alpha", kFloats},
                                         {"activation_beta", kFloats},
                                         {"activations", kStrings},
                                         {"clip", kFloat},
                                         {"direction", kString},
                                         {"hidden_size", kInt},
                                         {"layout", kInt}});
    rules.push_back({.name = name,
                     .since = 7,
                     .inputs = {3, inputs},
                     .outputs = {0, outputs},
                     .attributes = std::move(attributes),
                     .infer = infer_recurrent,
                     .multiply_adds = recurrent_multiply_adds});
  };
  add("RNN", 6, 2, {});
  add("GRU", 6, 2, {{"linear_before_reset", kInt}});
  add("LSTM", 8, 3, {{"input_forget", kInt}});
  add(kQuantizedLstm, 12, 3, {{"input_forget", kInt}});
  rules.back().since = 1;
  std::erase_if(rules.back().attributes, [](const AttributeRule& rule) { return rule.name == "layout"; });
}

}  // namespace cuelight
