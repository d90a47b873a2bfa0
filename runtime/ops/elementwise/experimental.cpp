#include "cuelight/runtime/ops/common/alias.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

// Operators that ONNX dropped at opset 10, and that ONNX Runtime still runs.

namespace cuelight {
namespace {

Result<Types> infer_experimental_map(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  return Types{node.input(0)};
}

ValueId add_scaled_input(const NodeFacts& node, Expansion& expansion, std::string_view factor) {
  return expansion.add("Mul", {expansion.input(0), expansion.scalar(node.attributes().real(factor, 1))});
}

Status expand_scale(const NodeFacts& node, Expansion& expansion) {
  expansion.set_output(0, add_scaled_input(node, expansion, "scale"));
  return {};
}

Status expand_affine(const NodeFacts& node, Expansion& expansion) {
  const ValueId scaled = add_scaled_input(node, expansion, "alpha");
  expansion.set_output(0,
                       expansion.add("Add", {scaled, expansion.scalar(node.attributes().real("beta", 0))}));
  return {};
}

// alpha * curve(beta * x)
Status expand_scaled_curve(const NodeFacts& node, Expansion& expansion) {
  const std::string_view curve = node.node().op == "ScaledTanh" ? "Tanh" : "Softplus";
  const ValueId curved = expansion.add(curve, {add_scaled_input(node, expansion, "beta")});
  expansion.set_output(0,
                       expansion.add("Mul", {curved, expansion.scalar(node.attributes().real("alpha", 1))}));
  return {};
}

Result<Types> infer_image_scaler(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 4));
  const auto bias = node.attributes().get<std::vector<float>>("bias", {});
  if (const int64_t channels = node.input(0).shape[1]; !bias.empty() && std::ssize(bias) != channels)
    return invalid("bias has {} elements, but the input has {} channels", bias.size(), channels);
  return infer_experimental_map(node);
}

Status expand_image_scaler(const NodeFacts& node, Expansion& expansion) {
  const auto bias = node.attributes().get<std::vector<float>>("bias", {});
  if (bias.empty()) return expand_scale(node, expansion);
  const auto each = [&](float value) {
    return expansion.constant(Tensor::of({std::ssize(bias)}, std::vector(bias.size(), value)));
  };
  // That is one pass over the image, where Mul and Add would be two.
  expansion.set_output(
      0, expansion.add("BatchNormalization",
                       {expansion.input(0), each(node.attributes().real("scale", 1)),
                        expansion.constant(Tensor::of({std::ssize(bias)}, bias)), each(0), each(1)},
                       {{"epsilon", 0.F}}));
  return {};
}

// Of the height and the width.
struct CropBounds {
  Shape starts, ends;
};

Result<CropBounds> crop_bounds(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 4));
  const Shape border = node.attributes().integers("border");
  const Shape sizes = node.attributes().integers("scale");
  if (border.size() != 4 || std::ranges::min(border) < 0)
    return invalid("border is {}, and must be left, top, right and bottom, each 0 or more",
                   to_string(border));
  if (!sizes.empty() && (sizes.size() != 2 || std::ranges::min(sizes) < 0))
    return invalid("scale is {}, and must be a height and a width, each 0 or more", to_string(sizes));
  CropBounds bounds{{border[1], border[0]}, {0, 0}};
  for (const size_t axis : {0, 1}) {
    const int64_t left = node.input(0).shape[2 + axis] - bounds.starts[axis];
    const int64_t after = border[3 - axis];
    if (after > left || (!sizes.empty() && sizes[axis] > left)) {
      return invalid("the input {} is too small for border {}{}", to_string(node.input(0).shape),
                     to_string(border), sizes.empty() ? "" : " and scale " + to_string(sizes));
    }
    bounds.ends[axis] = bounds.starts[axis] + (sizes.empty() ? left - after : sizes[axis]);
  }
  return bounds;
}

Result<Types> infer_crop(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const CropBounds bounds, crop_bounds(node));
  TensorType type = node.input(0);
  for (const size_t axis : {0, 1}) type.shape[2 + axis] = bounds.ends[axis] - bounds.starts[axis];
  return Types{type};
}

Status expand_crop(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const CropBounds bounds, crop_bounds(node));
  expansion.set_output(0,
                       expansion.add("Slice", {expansion.input(0), expansion.integers(bounds.starts),
                                               expansion.integers(bounds.ends), expansion.integers({2, 3})}));
  return {};
}

Result<Types> infer_dynamic_slice(const NodeFacts& node) { return infer_as("Slice", node); }

Status expand_dynamic_slice(const NodeFacts& node, Expansion& expansion) {
  expansion.set_output(0, add_as("Slice", node, expansion));
  return {};
}

}  // namespace

void add_experimental_rules(Rules& rules) {
  const auto add_map = [&](std::string_view name, std::vector<AttributeRule> attributes,
                           decltype(OpRule::expand) expand) {
    rules.push_back({.name = name,
                     .attributes = std::move(attributes),
                     .infer = infer_experimental_map,
                     .expand = expand});
  };
  add_map("Scale", {{"scale", kFloat}}, expand_scale);
  add_map("Affine", {{"alpha", kFloat}, {"beta", kFloat}}, expand_affine);
  add_map("ScaledTanh", {{"alpha", kFloat, true}, {"beta", kFloat, true}}, expand_scaled_curve);
  add_map("ParametricSoftplus", {{"alpha", kFloat, true}, {"beta", kFloat, true}}, expand_scaled_curve);
  rules.push_back({.name = "ImageScaler",
                   .attributes = {{"bias", kFloats}, {"scale", kFloat}},
                   .infer = infer_image_scaler,
                   .expand = expand_image_scaler});
  rules.push_back({.name = "Crop",
                   .attributes = {{"border", kInts, true}, {"scale", kInts}},
                   .infer = infer_crop,
                   .expand = expand_crop});
  rules.push_back({.name = "DynamicSlice",
                   .inputs = {3, 4},
                   .infer = infer_dynamic_slice,
                   .shape_inputs = {1, 2, 3},
                   .expand = expand_dynamic_slice});
}

}  // namespace cuelight
