#include "cuelight/runtime/ops/normalization/batch_group_norm.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

constexpr int kTrainingIsAttribute = 14;  // The opset, for BatchNormalization.
constexpr int kGroupsScaleChannels = 21;  // The opset; before it, a group has one scale and one bias.

Status check_batch_outputs(const NodeFacts& node) {
  const size_t outputs = node.node().outputs.size();
  const bool trains = node.attributes().integer("training_mode", 0) != 0;
  if (trains && outputs == 1) return invalid("in training mode it must also give the running statistics");
  if (node.opset() < kTrainingIsAttribute) return {};
  for (size_t output = trains ? 3 : 1; output < outputs; ++output) {
    if (node.has_output(output))
      return invalid("it has no output {} {} training mode", output, trains ? "in" : "outside");
  }
  return {};
}

Result<Types> infer_batch_norm(const NodeFacts& node) {
  CUELIGHT_TRY(expect_each_real(node, {0, 1, 2, 3, 4}));
  CUELIGHT_TRY(check_batch_outputs(node));
  const TensorType& x = node.input(0);
  if (x.rank() == 0) return invalid("the input is a scalar, and needs a batch axis");
  Shape features = x.rank() > 1 ? Shape(x.shape.begin() + 1, x.shape.end()) : Shape{1};
  if (node.attributes().integer("spatial", 1) != 0) features.resize(1);
  for (size_t index = 1; index < node.input_count(); ++index) {
    if (node.input(index).shape != features) {
      return invalid("input {} is {}, and must be {}", index, to_string(node.input(index).shape),
                     to_string(features));
    }
  }
  Types types{x};
  types.resize(node.node().outputs.size(), node.input(3));
  return types;
}

Result<Types> infer_group_norm(const NodeFacts& node) {
  CUELIGHT_TRY(expect_feature_map(node));
  CUELIGHT_TRY(precision_attribute(node, "stash_type"));
  const TensorType& x = node.input(0);
  int64_t parameters = x.shape[1];
  if (const int64_t* groups = node.attributes().find<int64_t>("num_groups")) {
    if (*groups < 1 || x.shape[1] % *groups != 0)
      return invalid("num_groups is {}, and must divide the {} channels", *groups, x.shape[1]);
    if (node.opset() < kGroupsScaleChannels) parameters = *groups;
  }
  CUELIGHT_TRY(expect_input_shape(node, 1, "the scale", {parameters}));
  CUELIGHT_TRY(expect_input_shape(node, 2, "the bias", {parameters}));
  return Types{x};
}

Result<Types> infer_lp_norm(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_TRY(axis_attribute(node, -1));
  CUELIGHT_TRY(integer_attribute(node, "p", 2, 1, 2));
  return Types{node.input(0)};
}

Result<Types> infer_mean_variance_norm(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_TRY(mean_variance_axes(node));
  return Types{node.input(0)};
}

}  // namespace

bool normalizes_by_batch(const NodeFacts& node) {
  if (node.attributes().integer("training_mode", 0) != 0) return true;
  return node.opset() < kTrainingIsAttribute &&
         (node.has_output(1) || node.has_output(2) || node.has_output(3) || node.has_output(4));
}

Result<std::vector<int64_t>> mean_variance_axes(const NodeFacts& node) {
  const int64_t rank = node.input(0).rank();
  Shape of_images = {0, 2, 3};
  if (node.attributes().integer("across_channels", 0) != 0) of_images = {0, 1, 2, 3};
  std::erase_if(of_images, [&](int64_t axis) { return axis >= rank; });
  Shape axes;
  for (const int64_t listed : node.attributes().integers("axes", of_images)) {
    CUELIGHT_ASSIGN(const int64_t axis, normalize_axis(listed, rank));
    if (std::ranges::count(axes, axis) == 0) axes.push_back(axis);
  }
  return axes_or_first(std::move(axes), rank, rank);
}

void add_batch_group_norm_rules(Rules& rules) {
  rules.push_back(
      {.name = "BatchNormalization",
       .since = 7,
       .inputs = {5, 5},
       .outputs = {1, 5},
       .attributes = {{"epsilon", kFloat}, {"momentum", kFloat}, {"spatial", kInt}, {"training_mode", kInt}},
       .infer = infer_batch_norm,
       .layout = LayoutUse::kAny});
  rules.push_back({.name = "InstanceNormalization",
                   .since = 6,
                   .inputs = {3, 3},
                   .attributes = {{"epsilon", kFloat}},
                   .infer = infer_group_norm});
  rules.push_back({.name = "GroupNormalization",
                   .since = 18,
                   .inputs = {3, 3},
                   .attributes = {{"epsilon", kFloat}, {"num_groups", kInt, true}, {"stash_type", kInt}},
                   .infer = infer_group_norm});
  rules.push_back(
      {.name = "LpNormalization", .attributes = {{"axis", kInt}, {"p", kInt}}, .infer = infer_lp_norm});
  rules.push_back({.name = "MeanVarianceNormalization",
                   .attributes = {{"across_channels", kInt}, {"axes", kInts}, {"normalize_variance", kInt}},
                   .infer = infer_mean_variance_norm});
}

}  // namespace cuelight
