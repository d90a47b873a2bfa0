#include <cmath>

#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/ml/scores.h"

namespace cuelight {
namespace {

enum class SvmKernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };

// The support vectors, and the function that compares a row with each.
struct SupportVectors {
  int64_t count = 0;
  int64_t features = 0;
  std::span<const float> vectors;
  SvmKernel kernel = SvmKernel::kLinear;
  float gamma = 0;
  float coef0 = 0;
  float degree = 0;

  static Result<SupportVectors> of(const NodeFacts& node, int64_t count) {
    SupportVectors result{count, 0, attribute_list<float>(node.attributes(), "support_vectors")};
    const int64_t size = std::ssize(result.vectors);
    if (size == 0 || size % count != 0)
      return invalid("support_vectors has {} numbers, which do not divide among {} vectors", size, count);
    result.features = size / count;
    CUELIGHT_TRY(expect_feature_count(node, result.features));
    CUELIGHT_ASSIGN(const size_t kernel,
                    exact_choice(node, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}));
    result.kernel = static_cast<SvmKernel>(kernel);
    const auto parameters = attribute_list<float>(node.attributes(), "kernel_params");
    if (parameters.empty()) return result;
    if (parameters.size() < 3)
      return invalid("kernel_params has {} numbers, but must have gamma, coef0 and degree",
                     parameters.size());
    result.gamma = parameters[0];
    result.coef0 = parameters[1];
    result.degree = parameters[2];
    return result;
  }

  // [rows, vectors]
  ValueId compared_with(ValueId rows, Expansion& expansion) const {
    const ValueId table = expansion.constant(table_view(vectors, {count, features}));
    if (kernel == SvmKernel::kRadial) {
      const ValueId distances = expansion.add("cuelight.SquaredDistances", {rows, table});
      return expansion.add("Exp", {expansion.add("Mul", {distances, expansion.scalar(-gamma)})});
    }
    if (kernel == SvmKernel::kLinear) return expansion.add("Gemm", {rows, table}, {{"transB", int64_t{1}}});
    const ValueId products = expansion.add("Gemm", {rows, table, expansion.scalar(coef0)},
                                           {{"alpha", gamma}, {"transB", int64_t{1}}});
    return kernel == SvmKernel::kSigmoid ? expansion.add("Tanh", {products})
                                         : expansion.add("Pow", {products, expansion.scalar(degree)});
  }
};

// Like ONNX Runtime, it lets a list be longer than is needed.
Status expect_svm_list(const NodeFacts& node, std::string_view name, int64_t least) {
  const int64_t size = std::ssize(attribute_list<float>(node.attributes(), name));
  return size >= least ? Status() : invalid("{} has {} numbers, but needs {}", name, size, least);
}

ValueId svm_table(const NodeFacts& node, Expansion& expansion, std::string_view name, Shape shape) {
  return expansion.constant(table_view(attribute_list<float>(node.attributes(), name), std::move(shape)));
}

// For a model without support vectors, which has a row of coefficients for each score.
Status expect_linear_svm(const NodeFacts& node, int64_t columns) {
  const int64_t count = std::ssize(attribute_list<float>(node.attributes(), "coefficients"));
  if (count == 0 || count % columns != 0)
    return invalid("it has {} coefficients, which do not divide among {} scores", count, columns);
  CUELIGHT_TRY(expect_feature_count(node, count / columns));
  return expect_svm_list(node, "rho", 1);
}

// Rows of `width` times the coefficients, plus the first rho.
ValueId svm_weighted_sums(const NodeFacts& node, Expansion& expansion, ValueId rows, int64_t width,
                          int64_t columns) {
  return expansion.add("Gemm",
                       {rows, svm_table(node, expansion, "coefficients", {columns, width}),
                        svm_table(node, expansion, "rho", {})},
                       {{"transB", int64_t{1}}});
}

// ONNX Runtime applies no post_transform to this operator.
Result<Types> infer_svm_regressor(const NodeFacts& node) {
  CUELIGHT_TRY(expect_features(node));
  CUELIGHT_TRY(post_transform_of(node.attributes()));
  CUELIGHT_ASSIGN(const int64_t vectors, integer_attribute(node, "n_supports", 0, 0));
  if (vectors == 0) {
    CUELIGHT_TRY(expect_linear_svm(node, 1));
  } else {
    CUELIGHT_TRY(SupportVectors::of(node, vectors));
    CUELIGHT_TRY(expect_svm_list(node, "coefficients", vectors));
    CUELIGHT_TRY(expect_svm_list(node, "rho", 1));
  }
  return one_output(DType::kFloat32, {FeatureRows(node.input(0)).count, 1});
}

Status expand_svm_regressor(const NodeFacts& node, Expansion& expansion) {
  ValueId rows = float_rows(node, expansion);
  int64_t width = FeatureRows(node.input(0)).features;
  if (const int64_t count = node.attributes().integer("n_supports", 0); count > 0) {
    CUELIGHT_ASSIGN(const SupportVectors vectors, SupportVectors::of(node, count));
    rows = vectors.compared_with(rows, expansion);
    width = count;
  }
  ValueId result = svm_weighted_sums(node, expansion, rows, width, 1);
  if (node.attributes().integer("one_class", 0) != 0) {
    const ValueId is_inside = expansion.add("Greater", {result, expansion.scalar(0)});
    result = expansion.add("Where", {is_inside, expansion.scalar(1), expansion.scalar(-1)});
  }
  expansion.set_output(0, result);
  return {};
}

Result<int64_t> count_support_vectors(const NodeFacts& node) {
  int64_t total = 0;
  for (const int64_t count : attribute_list<int64_t>(node.attributes(), "vectors_per_class")) {
    if (count < 0 || count > INT32_MAX - total)
      return invalid("vectors_per_class has {}, which is no number of support vectors", count);
    total += count;
  }
  return total;
}

int64_t class_pairs(int64_t classes) { return classes * (classes - 1) / 2; }

bool has_svm_probabilities(const NodeFacts& node) {
  return !attribute_list<float>(node.attributes(), "prob_a").empty();
}

Status expect_pairwise_svm(const NodeFacts& node, int64_t classes, int64_t vectors) {
  if (classes < 2) return invalid("it has support vectors, but only one class");
  const int64_t listed = std::ssize(attribute_list<int64_t>(node.attributes(), "vectors_per_class"));
  if (listed != classes)
    return invalid("it has {} class labels, but vectors_per_class is for {} classes", classes, listed);
  CUELIGHT_TRY(SupportVectors::of(node, vectors));
  CUELIGHT_TRY(expect_svm_list(node, "coefficients", (classes - 1) * vectors));
  CUELIGHT_TRY(expect_svm_list(node, "rho", class_pairs(classes)));
  return has_svm_probabilities(node) ? expect_svm_list(node, "prob_a", class_pairs(classes)) : Status();
}

Result<Types> infer_svm_classifier(const NodeFacts& node) {
  CUELIGHT_TRY(expect_features(node));
  CUELIGHT_TRY(post_transform_of(node.attributes()));
  CUELIGHT_ASSIGN(const std::span<const int64_t> labels, class_labels(node));
  CUELIGHT_ASSIGN(const int64_t vectors, count_support_vectors(node));
  const size_t slopes = attribute_list<float>(node.attributes(), "prob_a").size();
  const size_t offsets = attribute_list<float>(node.attributes(), "prob_b").size();
  if (slopes != offsets) return invalid("prob_a has {} numbers, but prob_b has {}", slopes, offsets);
  const int64_t classes = std::ssize(labels);
  CUELIGHT_TRY(vectors == 0 ? expect_linear_svm(node, classes) : expect_pairwise_svm(node, classes, vectors));
  const bool scores_pairs = vectors > 0 && classes > 2 && !has_svm_probabilities(node);
  const int64_t rows = FeatureRows(node.input(0)).count;
  return Types{{DType::kInt64, {rows}},
               {DType::kFloat32, {rows, scores_pairs ? class_pairs(classes) : classes}}};
}

void expand_linear_svm_classifier(const NodeFacts& node, Expansion& expansion,
                                  std::span<const int64_t> labels, PostTransform transform) {
  const int64_t classes = std::ssize(labels);
  const ValueId scores = svm_weighted_sums(node, expansion, float_rows(node, expansion),
                                           FeatureRows(node.input(0)).features, classes);
  ValueId label = best_label(expansion, scores, labels);
  if (classes == 2 && !has_svm_probabilities(node)) {
    // ONNX Runtime then takes the second class whenever the best score is high, whichever class has it.
    const bool is_all_positive = std::ranges::all_of(attribute_list<float>(node.attributes(), "coefficients"),
                                                     [](float weight) { return weight >= 0; });
    const ValueId best =
        expansion.add("ReduceMax", {scores, expansion.integers({1})}, {{"keepdims", int64_t{0}}});
    label =
        second_label_above(expansion, best, is_all_positive ? std::nextafter(0.5f, 0.0f) : 0, labels, label);
  }
  expansion.set_output(0, label);
  expansion.set_output(1, transformed_scores(expansion, scores, classes, transform));
}

Status expand_svm_classifier(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const PostTransform transform, post_transform_of(node.attributes()));
  CUELIGHT_ASSIGN(const std::span<const int64_t> labels, class_labels(node));
  CUELIGHT_ASSIGN(const int64_t count, count_support_vectors(node));
  if (count == 0) {
    expand_linear_svm_classifier(node, expansion, labels, transform);
    return {};
  }
  CUELIGHT_ASSIGN(const SupportVectors vectors, SupportVectors::of(node, count));
  const int64_t classes = std::ssize(labels);
  const int64_t pairs = class_pairs(classes);
  const std::vector<ValueId> votes_and_scores =
      expansion.add_with_outputs(2, "cuelight.SvmVotes",
                                 {vectors.compared_with(float_rows(node, expansion), expansion),
                                  svm_table(node, expansion, "coefficients", {classes - 1, count}),
                                  svm_table(node, expansion, "rho", {pairs})},
                                 {{"vectors_per_class", node.attributes().integers("vectors_per_class")}});
  expansion.set_output(0, best_label(expansion, votes_and_scores[0], labels));

  const ValueId scores = votes_and_scores[1];
  if (has_svm_probabilities(node)) {
    const ValueId probabilities = expansion.add("cuelight.SvmProbabilities",
                                                {scores, svm_table(node, expansion, "prob_a", {pairs}),
                                                 svm_table(node, expansion, "prob_b", {pairs})},
                                                {{"classes", classes}});
    expansion.set_output(1, transformed_scores(expansion, probabilities, classes, transform));
  } else if (classes == 2) {
    const FirstScore first = transform == PostTransform::kNone ? FirstScore::kNegated : FirstScore::kOneMinus;
    expansion.set_output(1, scores_of_both_classes(expansion, scores, first, transform));
  } else {
    expansion.set_output(1, transformed_scores(expansion, scores, pairs, transform));
  }
  return {};
}

double svm_multiply_adds(const NodeFacts& node, const TensorType& /*output*/) {
  return static_cast<double>(FeatureRows(node.input(0)).count) *
         static_cast<double>(attribute_list<float>(node.attributes(), "support_vectors").size() +
                             attribute_list<float>(node.attributes(), "coefficients").size());
}

// Between each row of one matrix and each of another. Unlike CDist it subtracts first, as ONNX Runtime's SVMs
// do: a matrix product cancels for features that are far from zero.
Result<Types> infer_squared_distances(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_TRY(expect_input_rank(node, 1, "support_vectors", 2));
  const Shape& vectors = node.input(1).shape;
  const int64_t rows = FeatureRows(node.input(0)).count;
  CUELIGHT_TRY(expect_input_shape(node, 0, "the input", {rows, vectors[1]}));
  return one_output(DType::kFloat32, {rows, vectors[0]});
}

// Each row of the first input meets each number of the second.
double svm_table_multiply_adds(const NodeFacts& node, const TensorType& output) {
  return static_cast<double>(output.shape[0]) * static_cast<double>(node.input(1).size());
}

// From the kernel function's values, the coefficients and rho: each class's votes, and each pair's score.
Result<Types> infer_svm_votes(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 2));
  CUELIGHT_ASSIGN(const int64_t vectors, count_support_vectors(node));
  const int64_t rows = node.input(0).shape[0];
  const int64_t classes = std::ssize(attribute_list<int64_t>(node.attributes(), "vectors_per_class"));
  CUELIGHT_TRY(expect_input_shape(node, 0, "the input", {rows, vectors}));
  CUELIGHT_TRY(expect_input_shape(node, 1, "coefficients", {classes - 1, vectors}));
  CUELIGHT_TRY(expect_input_shape(node, 2, "rho", {class_pairs(classes)}));
  return Types{{DType::kFloat32, {rows, classes}}, {DType::kFloat32, {rows, class_pairs(classes)}}};
}

// From each pair's score, prob_a and prob_b.
Result<Types> infer_svm_probabilities(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 2));
  CUELIGHT_ASSIGN(const int64_t classes, integer_attribute(node, "classes", 0, 2, INT32_MAX));
  const int64_t rows = node.input(0).shape[0];
  CUELIGHT_TRY(expect_input_shape(node, 0, "the input", {rows, class_pairs(classes)}));
  CUELIGHT_TRY(expect_input_shape(node, 1, "prob_a", {class_pairs(classes)}));
  CUELIGHT_TRY(expect_input_shape(node, 2, "prob_b", {class_pairs(classes)}));
  return one_output(DType::kFloat32, {rows, classes});
}

std::vector<AttributeRule> svm_attributes(std::vector<AttributeRule> own) {
  own.insert(own.end(), {{"coefficients", kFloats, true},
                         {"kernel_params", kFloats},
                         {"kernel_type", kString},
                         {"post_transform", kString},
                         {"rho", kFloats, true},
                         {"support_vectors", kFloats}});
  return own;
}

}  // namespace

void add_svm_rules(Rules& rules) {
  rules.push_back({.name = "ai.onnx.ml.SVMRegressor",
                   .attributes = svm_attributes({{"n_supports", kInt}, {"one_class", kInt}}),
                   .infer = infer_svm_regressor,
                   .multiply_adds = svm_multiply_adds,
                   .expand = expand_svm_regressor});
  rules.push_back({.name = "ai.onnx.ml.SVMClassifier",
                   .outputs = {2, 2},
                   .attributes = svm_attributes({{"classlabels_ints", kInts},
                                                 {"classlabels_strings", kStrings},
                                                 {"prob_a", kFloats},
                                                 {"prob_b", kFloats},
                                                 {"vectors_per_class", kInts}}),
                   .infer = infer_svm_classifier,
                   .multiply_adds = svm_multiply_adds,
                   .expand = expand_svm_classifier});
  rules.push_back({.name = "cuelight.SquaredDistances",
                   .inputs = {2, 2},
                   .infer = infer_squared_distances,
                   .multiply_adds = svm_table_multiply_adds});
  rules.push_back({.name = "cuelight.SvmVotes",
                   .inputs = {3, 3},
                   .outputs = {2, 2},
                   .attributes = {{"vectors_per_class", kInts, true}},
                   .infer = infer_svm_votes,
                   .multiply_adds = svm_table_multiply_adds});
  rules.push_back({.name = "cuelight.SvmProbabilities",
                   .inputs = {3, 3},
                   .attributes = {{"classes", kInt, true}},
                   .infer = infer_svm_probabilities});
}

}  // namespace cuelight
