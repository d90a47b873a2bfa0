#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/scores.h"

namespace cuelight {
namespace {

// A row of coefficients for each class or target.
struct LinearModel {
  FeatureRows rows;
  int64_t columns = 0;
  std::span<const float> coefficients;
  std::span<const float> intercepts;  // One for each column, or none.
  PostTransform transform = PostTransform::kNone;

  static Result<LinearModel> of(const NodeFacts& node, int64_t columns, std::string_view column_name) {
    CUELIGHT_TRY(expect_features(node));
    LinearModel model{FeatureRows(node.input(0)), columns,
                      attribute_list<float>(node.attributes(), "coefficients"),
                      attribute_list<float>(node.attributes(), "intercepts")};
    const int64_t count = std::ssize(model.coefficients);
    if (count == 0 || count % columns != 0)
      return invalid("it has {} coefficients, which do not divide among {} {}", count, columns, column_name);
    CUELIGHT_TRY(expect_feature_count(node, count / columns));
    // ONNX Runtime ignores any other number, and converters write one zero for a model without them.
    if (std::ssize(model.intercepts) != columns) model.intercepts = {};
    CUELIGHT_ASSIGN(model.transform, post_transform_of(node.attributes()));
    return model;
  }

  ValueId scores(const NodeFacts& node, Expansion& expansion) const {
    const ValueId weights = expansion.constant(table_view(coefficients, {columns, rows.features}));
    const ValueId bias =
        intercepts.empty() ? kNoValue : expansion.constant(table_view(intercepts, {columns}));
    return expansion.add("Gemm", {float_rows(node, expansion), weights, bias}, {{"transB", int64_t{1}}});
  }
};

Result<LinearModel> linear_regressor_of(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t targets, integer_attribute(node, "targets", 1, 1));
  return LinearModel::of(node, targets, "targets");
}

Result<Types> infer_linear_regressor(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const LinearModel model, linear_regressor_of(node));
  return one_output(DType::kFloat32, {model.rows.count, model.columns});
}

Status expand_linear_regressor(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const LinearModel model, linear_regressor_of(node));
  expansion.set_output(
      0, transformed_scores(expansion, model.scores(node, expansion), model.columns, model.transform));
  return {};
}

// Two classes may share one row of coefficients.
Result<LinearModel> linear_classifier_of(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const std::span<const int64_t> labels, class_labels(node));
  const int64_t columns = std::ssize(attribute_list<float>(node.attributes(), "intercepts"));
  if (columns == 0) return invalid("it needs intercepts");
  const int64_t classes = std::max<int64_t>(columns, 2);
  if (std::ssize(labels) != classes)
    return invalid("it has {} class labels, but its intercepts are for {} classes", labels.size(), classes);
  return LinearModel::of(node, columns, "classes");
}

Result<Types> infer_linear_classifier(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const LinearModel model, linear_classifier_of(node));
  return Types{{DType::kInt64, {model.rows.count}},
               {DType::kFloat32, {model.rows.count, std::max<int64_t>(model.columns, 2)}}};
}

Status expand_linear_classifier(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const LinearModel model, linear_classifier_of(node));
  CUELIGHT_ASSIGN(const std::span<const int64_t> labels, class_labels(node));
  const ValueId scores = model.scores(node, expansion);
  if (model.columns > 1) {
    expansion.set_output(0, best_label(expansion, scores, labels));
    expansion.set_output(1, transformed_scores(expansion, scores, model.columns, model.transform));
    return {};
  }
  expansion.set_output(0, second_label_above(expansion, expansion.reshape(scores, {model.rows.count}), 0,
                                             labels, expansion.integers({labels[0]})));
  expansion.set_output(1, scores_of_both_classes(expansion, scores, FirstScore::kOneMinus, model.transform));
  return {};
}

double linear_model_multiply_adds(const NodeFacts& node, const TensorType& /*output*/) {
  return static_cast<double>(FeatureRows(node.input(0)).count) *
         static_cast<double>(attribute_list<float>(node.attributes(), "coefficients").size());
}

}  // namespace

void add_linear_svm_rules(Rules& rules) {
  rules.push_back({.name = "ai.onnx.ml.LinearRegressor",
                   .attributes = {{"coefficients", kFloats, true},
                                  {"intercepts", kFloats},
                                  {"post_transform", kString},
                                  {"targets", kInt}},
                   .infer = infer_linear_regressor,
                   .multiply_adds = linear_model_multiply_adds,
                   .expand = expand_linear_regressor});
  // multi_class says how the model was trained, and changes nothing.
  rules.push_back({.name = "ai.onnx.ml.LinearClassifier",
                   .outputs = {2, 2},
                   .attributes = {{"classlabels_ints", kInts},
                                  {"classlabels_strings", kStrings},
                                  {"coefficients", kFloats, true},
                                  {"intercepts", kFloats},
                                  {"multi_class", kInt},
                                  {"post_transform", kString}},
                   .infer = infer_linear_classifier,
                   .multiply_adds = linear_model_multiply_adds,
                   .expand = expand_linear_classifier});
  add_svm_rules(rules);
  add_score_rules(rules);
}

}  // namespace cuelight
