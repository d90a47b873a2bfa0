#include "cuelight/runtime/ops/ml/tree_ensemble.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

constexpr std::string_view kTreeRegressor = "ai.onnx.ml.TreeEnsembleRegressor";
constexpr std::string_view kTreeClassifier = "ai.onnx.ml.TreeEnsembleClassifier";

Status check_tree_input(const NodeFacts& node, TreeEnsemble::Kind kind) {
  using enum DType;
  const TensorType& input = node.input(0);
  if (input.rank() != 1 && input.rank() != 2)
    return invalid("the input has shape {}, and must have 1 or 2 axes", to_string(input.shape));
  if (kind == TreeEnsemble::Kind::kVersion5) return expect_reals(node);
  return expect_input_dtype(node, 0, "the input", {kFloat32, kFloat64, kInt64, kInt32});
}

Result<int64_t> count_tree_targets(const NodeFacts& node, TreeEnsemble::Kind kind) {
  if (kind != TreeEnsemble::Kind::kClassifier) return integer_attribute(node, "n_targets", 0, 1, INT32_MAX);
  const auto* labels = node.attributes().find<std::vector<int64_t>>("classlabels_int64s");
  if (!labels || labels->empty()) return invalid("it needs classlabels_int64s or classlabels_strings");
  return std::ssize(*labels);
}

bool has_tensor_of_doubles(const Attributes& attributes) {
  return std::ranges::any_of(attributes.all, [](const Attribute& attribute) {
    const auto* tensor = std::get_if<Tensor>(&attribute.value);
    return tensor && tensor->dtype() == DType::kFloat64 && !attribute.name.starts_with("nodes_hitrates");
  });
}

Result<Types> infer_tree_ensemble(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const TreeEnsemble ensemble, tree_ensemble_of(node));
  const TensorType scores{
      ensemble.kind == TreeEnsemble::Kind::kVersion5 ? node.input(0).dtype : DType::kFloat32,
      {ensemble.rows, ensemble.targets}};
  if (ensemble.kind != TreeEnsemble::Kind::kClassifier) return Types{scores};
  return Types{{DType::kInt64, {ensemble.rows}}, scores};
}

// Each tree of these is a few loads and comparisons deep, which take as long as many multiply-adds.
double tree_ensemble_work(const NodeFacts& node, const TensorType& output) {
  constexpr double kPerTree = 250;
  const auto* roots = node.attributes().find<std::vector<int64_t>>("tree_roots");
  const auto* ids = node.attributes().find<std::vector<int64_t>>("nodes_treeids");
  double trees = roots ? static_cast<double>(roots->size()) : 1;
  if (ids && !ids->empty())
    trees = std::clamp(static_cast<double>(ids->back()) + 1, 1.0, static_cast<double>(ids->size()));
  return kPerTree * trees * static_cast<double>(output.shape[0]);
}

std::vector<AttributeRule> with_node_lists(std::vector<AttributeRule> attributes) {
  using enum AttributeKind;
  attributes.insert(attributes.end(), {{"base_values", kFloats},
                                       {"base_values_as_tensor", kTensor},
                                       {"nodes_falsenodeids", kInts},
                                       {"nodes_featureids", kInts},
                                       {"nodes_hitrates", kFloats},
                                       {"nodes_hitrates_as_tensor", kTensor},
                                       {"nodes_missing_value_tracks_true", kInts},
                                       {"nodes_modes", kStrings},
                                       {"nodes_nodeids", kInts},
                                       {"nodes_treeids", kInts},
                                       {"nodes_truenodeids", kInts},
                                       {"nodes_values", kFloats},
                                       {"nodes_values_as_tensor", kTensor},
                                       {"post_transform", kString}});
  return attributes;
}

}  // namespace

Result<TreeEnsemble> tree_ensemble_of(const NodeFacts& node) {
  using Kind = TreeEnsemble::Kind;
  const std::string& op = node.node().op;
  TreeEnsemble ensemble{.kind = op == kTreeRegressor    ? Kind::kRegressor
                                : op == kTreeClassifier ? Kind::kClassifier
                                                        : Kind::kVersion5};
  CUELIGHT_TRY(check_tree_input(node, ensemble.kind));
  const TensorType& input = node.input(0);
  ensemble.rows = input.rank() == 2 ? input.shape[0] : 1;
  ensemble.features = input.shape.back();
  ensemble.in_doubles = input.dtype == DType::kFloat64 || has_tensor_of_doubles(node.attributes());
  CUELIGHT_ASSIGN(ensemble.targets, count_tree_targets(node, ensemble.kind));
  CUELIGHT_ASSIGN(ensemble.transform, post_transform_of(node.attributes()));
  if (ensemble.kind == Kind::kVersion5) {
    CUELIGHT_ASSIGN(const int64_t number, integer_attribute(node, "aggregate_function", 1, 0, 3));
    ensemble.aggregate = static_cast<TreeAggregate>(number);
    // ONNX Runtime, which files are checked with, numbers these two the other way round from ONNX's text.
    using enum PostTransform;
    if (ensemble.transform == kSoftmax || ensemble.transform == kLogistic)
      ensemble.transform = ensemble.transform == kSoftmax ? kLogistic : kSoftmax;
  } else {
    using enum TreeAggregate;
    CUELIGHT_ASSIGN(const size_t place,
                    exact_choice(node, "aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
    ensemble.aggregate = std::array{kSum, kAverage, kMin, kMax}[place];
  }
  return ensemble;
}

void add_tree_ensemble_rules(Rules& rules) {
  using enum AttributeKind;
  rules.push_back({.name = kTreeRegressor,
                   .attributes = with_node_lists({{"aggregate_function", kString},
                                                  {"n_targets", kInt},
                                                  {"target_ids", kInts},
                                                  {"target_nodeids", kInts},
                                                  {"target_treeids", kInts},
                                                  {"target_weights", kFloats},
                                                  {"target_weights_as_tensor", kTensor}}),
                   .infer = infer_tree_ensemble,
                   .multiply_adds = tree_ensemble_work});
  rules.push_back({.name = kTreeClassifier,
                   .outputs = {2, 2},
                   .attributes = with_node_lists({{"class_ids", kInts},
                                                  {"class_nodeids", kInts},
                                                  {"class_treeids", kInts},
                                                  {"class_weights", kFloats},
                                                  {"class_weights_as_tensor", kTensor},
                                                  {"classlabels_int64s", kInts},
                                                  {"classlabels_strings", kStrings}}),
                   .infer = infer_tree_ensemble,
                   .multiply_adds = tree_ensemble_work});
  rules.push_back({.name = "ai.onnx.ml.TreeEnsemble",
                   .since = 5,
                   .attributes = {{"aggregate_function", kInt},
                                  {"leaf_targetids", kInts, true},
                                  {"leaf_weights", kTensor, true},
                                  {"membership_values", kTensor},
                                  {"n_targets", kInt},
                                  {"nodes_falseleafs", kInts, true},
                                  {"nodes_falsenodeids", kInts, true},
                                  {"nodes_featureids", kInts, true},
                                  {"nodes_hitrates", kTensor},
                                  {"nodes_missing_value_tracks_true", kInts},
                                  {"nodes_modes", kTensor, true},
                                  {"nodes_splits", kTensor, true},
                                  {"nodes_trueleafs", kInts, true},
                                  {"nodes_truenodeids", kInts, true},
                                  {"post_transform", kInt},
                                  {"tree_roots", kInts, true}},
                   .infer = infer_tree_ensemble,
                   .multiply_adds = tree_ensemble_work});
}

}  // namespace cuelight
