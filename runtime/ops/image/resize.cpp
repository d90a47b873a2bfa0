#include "cuelight/runtime/ops/image/resize.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// Products of two sizes have to be exact in a double, and float32 has to hold each index.
constexpr int64_t kLongestAxis = int64_t{1} << 24;

enum class Aspect : uint8_t { kStretch, kNotLarger, kNotSmaller };

// Empty where the input is omitted.
std::vector<double> constant_reals(const NodeFacts& node, size_t input) {
  const Tensor* tensor = node.constant(input);
  std::vector<double> values(tensor ? tensor->size() : 0);
  for (int64_t index = 0; index < std::ssize(values); ++index) values[index] = tensor->as_double(index);
  return values;
}

Status read_modes(const NodeFacts& node, ResizePlan& plan) {
  CUELIGHT_ASSIGN(plan.coordinates,
                  choice<ResizePlan::Coordinates>(
                      node, "coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  CUELIGHT_ASSIGN(plan.rounding,
                  choice<ResizePlan::Rounding>(node, "nearest_mode",
                                               {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  plan.antialias = node.attributes().integer("antialias", 0) != 0;
  plan.exclude_outside = node.attributes().integer("exclude_outside", 0) != 0;
  plan.cubic_a = node.attributes().real("cubic_coeff_a", -0.75F);
  plan.extrapolation = node.attributes().real("extrapolation_value", 0);
  return {};
}

Status set_length(ResizedAxis& axis, double length) {
  if (axis.in > kLongestAxis || length > kLongestAxis) {
    return unsupported("resizing an axis from {} to {} is past the limit of {}", axis.in, length,
                       kLongestAxis);
  }
  if (axis.in == 0 && length >= 1) return invalid("an empty axis cannot be resized to {}", length);
  axis.out = static_cast<int64_t>(length);
  return {};
}

Status apply_scales(const std::vector<double>& scales, const Shape& axes, ResizePlan& plan) {
  for (size_t index = 0; index < axes.size(); ++index) {
    const double scale = scales[index];
    if (!std::isfinite(scale) || scale <= 0) return invalid("the scale {} is not a positive number", scale);
    ResizedAxis& axis = plan.axes[axes[index]];
    axis.numerator = scale;
    axis.has_rounded_scale = true;
    CUELIGHT_TRY(set_length(axis, std::floor(axis.scaled_length())));
  }
  return {};
}

Status apply_sizes(const NodeFacts& node, const std::vector<double>& sizes, const Shape& axes,
                   ResizePlan& plan) {
  CUELIGHT_ASSIGN(const Aspect aspect,
                  choice<Aspect>(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  ResizedAxis ruling;  // Whose scale all axes take, where the aspect is kept.
  for (size_t index = 0; index < axes.size(); ++index) {
    if (sizes[index] < 0) return invalid("the size {} is negative", sizes[index]);
    ResizedAxis& axis = plan.axes[axes[index]];
    CUELIGHT_TRY(set_length(axis, sizes[index]));
    if (axis.in > 0) {
      axis.numerator = sizes[index];
      axis.denominator = static_cast<double>(axis.in);
    }
    const bool is_smaller = axis.numerator * ruling.denominator < ruling.numerator * axis.denominator;
    if (index == 0 || is_smaller == (aspect == Aspect::kNotLarger)) ruling = axis;
  }
  if (aspect == Aspect::kStretch) return {};
  for (const int64_t index : axes) {
    ResizedAxis& axis = plan.axes[index];
    axis.numerator = ruling.numerator;
    axis.denominator = ruling.denominator;
    CUELIGHT_TRY(set_length(axis, std::round(axis.scaled_length())));
  }
  return {};
}

Status apply_crop(const std::vector<double>& roi, const Shape& axes, ResizePlan& plan) {
  if (roi.size() != 2 * axes.size()) {
    return invalid("roi has {} elements, but {} axes need {}", roi.size(), axes.size(), 2 * axes.size());
  }
  for (size_t index = 0; index < axes.size(); ++index) {
    plan.axes[axes[index]].crop_start = roi[index];
    plan.axes[axes[index]].crop_end = roi[axes.size() + index];
  }
  return {};
}

Result<Types> infer_resize(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const ResizePlan plan, resize_plan(node));
  const DType dtype = node.input(0).dtype;
  if (plan.filter != ResizePlan::Filter::kNearest && !expect_number(dtype)) {
    return unsupported("{} inputs are supported only in mode 'nearest'", name_of(dtype));
  }
  Shape shape(plan.axes.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = plan.axes[axis].out;
  return one_output(dtype, std::move(shape));
}

}  // namespace

Result<ResizePlan> resize_plan(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  if (input.shape.empty()) return invalid("a scalar has no axis to resize");
  ResizePlan plan;
  CUELIGHT_ASSIGN(plan.filter, choice<ResizePlan::Filter>(node, "mode", {"nearest", "linear", "cubic"}));
  for (const int64_t size : input.shape) {
    CUELIGHT_TRY(set_length(plan.axes.emplace_back(ResizedAxis{.in = size}), static_cast<double>(size)));
  }
  const bool has_modes = node.node().op == "Resize" && node.opset() >= 11;
  if (has_modes) CUELIGHT_TRY(read_modes(node, plan));

  std::vector<double> scales = constant_reals(node, has_modes ? 2 : 1);
  if (const auto* given = node.attributes().find<std::vector<float>>("scales")) {
    scales.assign(given->begin(), given->end());
  }
  if (node.has_input(3)) CUELIGHT_TRY(constant_integers(node, 3));
  const std::vector<double> sizes = constant_reals(node, 3);
  CUELIGHT_ASSIGN(const Shape axes,
                  axes_or_first(node.attributes().integers("axes"), input.rank(), input.rank()));
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    return invalid(
        "{} scales and {} sizes are given, but one of the two must have an element for each of {} axes",
        scales.size(), sizes.size(), axes.size());
  }
  CUELIGHT_TRY(sizes.empty() ? apply_scales(scales, axes, plan) : apply_sizes(node, sizes, axes, plan));

  if (plan.coordinates == ResizePlan::Coordinates::kTfCropAndResize) {
    CUELIGHT_TRY(apply_crop(constant_reals(node, 1), axes, plan));
    return plan;
  }
  // Whatever the scales, PyTorch and ONNX Runtime copy an input whose shape stays, and with antialias each
  // such axis.
  const auto stays = [](const ResizedAxis& axis) { return axis.out == axis.in; };
  if (plan.antialias || std::ranges::all_of(plan.axes, stays)) {
    for (ResizedAxis& axis : plan.axes) {
      if (stays(axis)) axis.numerator = axis.denominator;
    }
  }
  return plan;
}

void add_resize_rules(Rules& rules) {
  rules.push_back({.name = "Resize",
                   .since = 10,
                   .inputs = {1, 4},
                   .attributes = {{"antialias", kInt},
                                  {"axes", kInts},
                                  {"coordinate_transformation_mode", kString},
                                  {"cubic_coeff_a", kFloat},
                                  {"exclude_outside", kInt},
                                  {"extrapolation_value", kFloat},
                                  {"keep_aspect_ratio_policy", kString},
                                  {"mode", kString},
                                  {"nearest_mode", kString}},
                   .infer = infer_resize,
                   .shape_inputs = {1, 2, 3}});
  rules.push_back({.name = "Upsample",
                   .since = 7,
                   .inputs = {1, 2},
                   .attributes = {{"mode", kString}, {"scales", kFloats}},
                   .infer = infer_resize,
                   .shape_inputs = {1}});
}

}  // namespace cuelight
