#include "cuelight/runtime/ops/microsoft/qlinear.h"

#include <numeric>

#include "cuelight/runtime/ops/common/alias.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/movement/slice_concat_pad.h"
#include "cuelight/runtime/ops/quantized/matmul_conv.h"

namespace cuelight {
namespace {

constexpr int64_t kByteValues = 256;

Result<Types> infer_byte_lookup(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_type(node, 1, "the table is", {node.input(0).dtype, {kByteValues}}));
  return Types{node.input(0)};
}

// Takes the quantised input `from` through the operator `function`, if any, to the scale at the input `to`.
// That is computed for each of the 256 bytes, ahead of the runs if the scales are constant, and looked up.
ValueId add_byte_lookup(const NodeFacts& node, Expansion& expansion, size_t from, size_t to,
                        std::string_view function = {}, std::vector<Attribute> attributes = {}) {
  const DType dtype = node.input(from).dtype;
  std::array<uint8_t, kByteValues> bytes;
  std::iota(bytes.begin(), bytes.end(), 0);
  const ValueId all =
      expansion.constant(Tensor::copy_of({dtype, {kByteValues}}, std::as_bytes(std::span(bytes))));
  ValueId reals =
      expansion.add("DequantizeLinear", {all, expansion.input(from + 1), expansion.input(from + 2)});
  if (!function.empty()) reals = expansion.add(function, {reals}, std::move(attributes));
  const ValueId table = expansion.add("QuantizeLinear", {reals, expansion.input(to), expansion.input(to + 1)},
                                      {{"output_dtype", static_cast<int64_t>(dtype)}});
  return expansion.add("cuelight.LookUpBytes", {expansion.input(from), table});
}

ValueId add_requantized(const NodeFacts& node, Expansion& expansion, size_t from, size_t to) {
  const auto is_same = [&](size_t one, size_t other) {
    return node.constant(one) && node.constant(other) &&
           node.constant(one)->as_double(0) == node.constant(other)->as_double(0);
  };
  if (is_same(from + 1, to) && is_same(from + 2, to + 1)) return expansion.input(from);
  return add_byte_lookup(node, expansion, from, to);
}

Result<Types> infer_qlinear_activation(const NodeFacts& node) {
  CUELIGHT_TRY(expect_unary_quantization(node));
  return Types{node.input(0)};
}

Status expand_qlinear_activation(const NodeFacts& node, Expansion& expansion) {
  const std::string_view function = node.node().op.ends_with("Sigmoid") ? "Sigmoid" : "LeakyRelu";
  expansion.set_output(0, add_byte_lookup(node, expansion, 0, 3, function, node.attributes().all));
  return {};
}

Result<Types> infer_qlinear_softmax(const NodeFacts& node) {
  CUELIGHT_TRY(qlinear_softmax_axes(node));
  return infer_qlinear_activation(node);
}

// Of two quantised inputs from `first` on, and the output's scale.
Result<Types> infer_qlinear_pair(const NodeFacts& node, size_t first) {
  CUELIGHT_TRY(expect_quantization(node, first, first + 1));
  CUELIGHT_TRY(expect_quantization(node, first + 3, first + 4));
  CUELIGHT_TRY(expect_same_dtype(node, first + 3, first));
  CUELIGHT_TRY(expect_quantization(node, first, first + 6));
  CUELIGHT_ASSIGN(Shape shape, broadcast(node.input(first).shape, node.input(first + 3).shape));
  return one_output(node.input(first).dtype, std::move(shape));
}

Result<Types> infer_qlinear_arithmetic(const NodeFacts& node) { return infer_qlinear_pair(node, 0); }

Result<Types> infer_qlinear_where(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the condition", {DType::kBool}));
  CUELIGHT_ASSIGN(Types types, infer_qlinear_pair(node, 1));
  CUELIGHT_ASSIGN(types[0].shape, broadcast(node.input(0).shape, types[0].shape));
  return types;
}

Status expand_qlinear_where(const NodeFacts& node, Expansion& expansion) {
  expansion.set_output(0, expansion.add("Where", {expansion.input(0), add_requantized(node, expansion, 1, 7),
                                                  add_requantized(node, expansion, 4, 7)}));
  return {};
}

// Here the output's scale and zero point come first.
Result<Types> infer_qlinear_concat(const NodeFacts& node) {
  if (node.input_count() % 3 != 2) {
    return invalid("it has {} inputs, and must have 2 for the output and 3 for each part",
                   node.input_count());
  }
  std::vector<const TensorType*> parts;
  for (size_t input = 2; input < node.input_count(); input += 3) {
    CUELIGHT_TRY(expect_quantization(node, input, input + 1));
    parts.push_back(&node.input(input));
  }
  CUELIGHT_TRY(expect_quantization(node, 2, 0));
  CUELIGHT_ASSIGN(const TensorType type, joined_type(parts, node.attributes().integer("axis", 0), "part"));
  return Types{type};
}

Status expand_qlinear_concat(const NodeFacts& node, Expansion& expansion) {
  std::vector<ValueId> parts;
  for (size_t input = 2; input < node.input_count(); input += 3)
    parts.push_back(add_requantized(node, expansion, input, 0));
  expansion.set_output(0, expansion.add("Concat", std::move(parts), node.attributes().all));
  return {};
}

Result<Types> infer_contrib_quantize(const NodeFacts& node) {
  CUELIGHT_TRY(expect_float32(node, {1}));
  return infer_as_namesake(node);
}

}  // namespace

Status expect_quantization(const NodeFacts& node, size_t integers, size_t scale) {
  for (const size_t input : {integers, scale}) {
    if (!node.has_input(input)) return invalid("input {} is omitted, but it is required", input);
  }
  CUELIGHT_TRY(
      expect_input_dtype(node, integers, fmt::format("input {}", integers), {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_float32(node, {scale}));
  CUELIGHT_TRY(expect_same_dtype(node, scale + 1, integers));
  return expect_one_element(node, {scale, scale + 1});
}

Status expect_unary_quantization(const NodeFacts& node) {
  CUELIGHT_TRY(expect_quantization(node, 0, 1));
  return expect_quantization(node, 0, 3);
}

Result<QLinearSoftmaxAxes> qlinear_softmax_axes(const NodeFacts& node) {
  constexpr int64_t kSumsOneAxis = 13;  // The opset of the Softmax that it replaced.
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, -1));
  return QLinearSoftmaxAxes{
      axis, node.attributes().integer("opset", 0) < kSumsOneAxis ? node.input(0).rank() : axis + 1};
}

void add_qlinear_rules(Rules& rules) {
  rules.push_back({.name = "cuelight.LookUpBytes",
                   .inputs = {2, 2},
                   .infer = infer_byte_lookup,
                   .layout = LayoutUse::kAny});
  rules.push_back({.name = "com.microsoft.QLinearSigmoid",
                   .inputs = {2, 5},
                   .infer = infer_qlinear_activation,
                   .expand = expand_qlinear_activation});
  rules.push_back({.name = "com.microsoft.QLinearLeakyRelu",
                   .inputs = {2, 5},
                   .attributes = {{"alpha", kFloat}},
                   .infer = infer_qlinear_activation,
                   .expand = expand_qlinear_activation});
  rules.push_back({.name = "com.microsoft.QLinearSoftmax",
                   .inputs = {2, 5},
                   .attributes = {{"axis", kInt}, {"opset", kInt, true}},
                   .infer = infer_qlinear_softmax});
  for (const char* name : {"com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"}) {
    rules.push_back(
        {.name = name, .inputs = {2, 8}, .infer = infer_qlinear_arithmetic, .layout = LayoutUse::kAny});
  }
  rules.push_back({.name = "com.microsoft.QLinearWhere",
                   .inputs = {9, 9},
                   .infer = infer_qlinear_where,
                   .expand = expand_qlinear_where});
  rules.push_back({.name = "com.microsoft.QLinearConcat",
                   .inputs = {5, kVariadic},
                   .attributes = {{"axis", kInt, true}},
                   .infer = infer_qlinear_concat,
                   .expand = expand_qlinear_concat});
  for (const char* name : {"com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear"}) {
    rules.push_back({.name = name,
                     .inputs = {2, 3},
                     .attributes = {{"axis", kInt}},
                     .infer = infer_contrib_quantize,
                     .expand = expand_as_namesake});
  }
  add_qlinear_layers_rules(rules);
}

}  // namespace cuelight
