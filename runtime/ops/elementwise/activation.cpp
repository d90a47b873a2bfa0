#include "cuelight/runtime/ops/elementwise/activation.h"

#include <cmath>
#include <limits>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

using enum DType;

Result<Types> infer_float(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  return Types{node.input(0)};
}

Result<Types> infer_number(const NodeFacts& node) {
  CUELIGHT_TRY(expect_numbers(node));
  return Types{node.input(0)};
}

Result<Types> infer_erf(const NodeFacts& node) {
  constexpr int kOnlyReals = 13;  // The opset that dropped the integers.
  return node.opset() < kOnlyReals ? infer_number(node) : infer_float(node);
}

Result<Types> infer_relu(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {kFloat32, kFloat64, kInt8, kInt16, kInt32, kInt64}));
  return Types{node.input(0)};
}

Result<Types> infer_gelu(const NodeFacts& node) {
  const std::string approximate = node.attributes().text("approximate", "none");
  if (approximate != "none" && approximate != "tanh") {
    return invalid("'approximate' must be 'none' or 'tanh', not '{}'", approximate);
  }
  return infer_float(node);
}

Result<Types> infer_clip(const NodeFacts& node) {
  if (node.opset() < kClipBoundsAreInputs) {
    if (node.has_input(1) || node.has_input(2)) {
      return invalid("before opset {}, the bounds are attributes, not inputs", kClipBoundsAreInputs);
    }
    CUELIGHT_TRY(expect_inputs(node, {kFloat32, kFloat64}));
    return Types{node.input(0)};
  }
  if (!node.attributes().all.empty()) {
    return invalid("from opset {} on, the bounds are inputs, not attributes", kClipBoundsAreInputs);
  }
  CUELIGHT_TRY(expect_inputs(
      node, {kFloat32, kFloat64, kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64}));
  for (const size_t bound : {1, 2}) {
    if (node.has_input(bound) && node.input(bound).size() != 1) {
      return invalid("a bound must be one number, but input {} is {}", bound, to_string(node.input(bound)));
    }
  }
  return Types{node.input(0)};
}

std::optional<Activation> clip_activation(const NodeFacts& node) {
  const auto bound = [&](size_t input, std::string_view attribute, float otherwise) {
    if (!node.has_input(input)) return node.attributes().real(attribute, otherwise);
    return node.constant(input) ? node.constant(input)->values<float>()[0] : NAN;
  };
  const float low = bound(1, "min", std::numeric_limits<float>::lowest());
  const float high = bound(2, "max", std::numeric_limits<float>::max());
  if (std::isnan(low) || std::isnan(high)) return std::nullopt;
  return Activation{Activation::Kind::kClip, low, high};
}

}  // namespace

std::optional<Activation> activation_of(const NodeFacts& node) {
  using enum Activation::Kind;
  if (!node.has_input(0) || node.input(0).dtype != kFloat32) return std::nullopt;
  const std::string& op = node.node().op;
  const Attributes& attributes = node.attributes();
  if (op == "Relu") return Activation{kRelu};
  if (op == "LeakyRelu") return Activation{kLeakyRelu, attributes.real("alpha", 0.01f)};
  if (op == "Clip") return clip_activation(node);
  if (op == "Sigmoid") return Activation{kSigmoid};
  if (op == "Tanh") return Activation{kTanh};
  if (op == "HardSigmoid") {
    return Activation{kHardSigmoid, attributes.real("alpha", 0.2f), attributes.real("beta", 0.5f)};
  }
  if (op == "HardSwish") return Activation{kHardSwish};
  if (op == "Swish" && attributes.real("alpha", 1) == 1) return Activation{kSilu};
  if (op == "Gelu") return Activation{attributes.text("approximate", "none") == "tanh" ? kGeluTanh : kGelu};
  return std::nullopt;
}

void add_activation_rules(Rules& rules) {
  using enum AttributeKind;
  const auto add = [&](OpRule rule) {
    rule.layout = LayoutUse::kAny;
    rules.push_back(std::move(rule));
  };
  add({.name = "Relu", .since = 6, .infer = infer_relu});
  add({.name = "LeakyRelu", .since = 6, .attributes = {{"alpha", kFloat}}, .infer = infer_float});
  add({.name = "Clip",
       .since = 6,
       .inputs = {1, 3},
       .attributes = {{"min", kFloat}, {"max", kFloat}},
       .infer = infer_clip});
  add({.name = "Sigmoid", .since = 6, .infer = infer_float});
  add({.name = "Tanh", .since = 6, .infer = infer_float});
  add({.name = "HardSigmoid",
       .since = 6,
       .attributes = {{"alpha", kFloat}, {"beta", kFloat}},
       .infer = infer_float});
  add({.name = "HardSwish", .since = 14, .infer = infer_float});
  add({.name = "Gelu", .since = 20, .attributes = {{"approximate", kString}}, .infer = infer_gelu});
  add({.name = "Erf", .since = 9, .infer = infer_erf});
  add({.name = "Exp", .since = 6, .infer = infer_float});
  add({.name = "Celu", .since = 12, .attributes = {{"alpha", kFloat}}, .infer = infer_float});
  add({.name = "Selu",
       .since = 6,
       .attributes = {{"alpha", kFloat}, {"gamma", kFloat}},
       .infer = infer_float});
  add({.name = "Mish", .since = 18, .infer = infer_float});
  add({.name = "Shrink",
       .since = 9,
       .attributes = {{"bias", kFloat}, {"lambd", kFloat}},
       .infer = infer_number});
  add({.name = "Softsign", .infer = infer_float});
  add({.name = "Swish", .since = 24, .attributes = {{"alpha", kFloat}}, .infer = infer_float});
  add({.name = "ThresholdedRelu", .since = 10, .attributes = {{"alpha", kFloat}}, .infer = infer_float});
}

}  // namespace cuelight
