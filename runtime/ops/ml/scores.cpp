#include "cuelight/runtime/ops/ml/scores.h"

#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Status expect_score_matrix(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the scores", {DType::kFloat32}));
  return expect_input_rank(node, 0, "the scores", 2);
}

Result<Types> infer_best_label(const NodeFacts& node) {
  CUELIGHT_TRY(expect_score_matrix(node));
  const Shape& shape = node.input(0).shape;
  CUELIGHT_TRY(
      expect_input_type(node, 1, "the labels are", {DType::kInt64, {std::max<int64_t>(shape[1], 1)}}));
  return one_output(DType::kInt64, {shape[0]});
}

Result<Types> infer_post_transform(const NodeFacts& node) {
  CUELIGHT_TRY(expect_score_matrix(node));
  CUELIGHT_TRY(post_transform_of(node.attributes()));
  return Types{node.input(0)};
}

}  // namespace

Result<std::span<const int64_t>> class_labels(const NodeFacts& node) {
  const auto labels = attribute_list<int64_t>(node.attributes(), "classlabels_ints");
  if (labels.empty()) return invalid("it needs classlabels_ints or classlabels_strings");
  return labels;
}

ValueId best_label(Expansion& expansion, ValueId scores, std::span<const int64_t> labels) {
  return expansion.add("cuelight.BestLabel",
                       {scores, expansion.constant(table_view(labels, {std::ssize(labels)}))});
}

ValueId second_label_above(Expansion& expansion, ValueId scores, float threshold,
                           std::span<const int64_t> labels, ValueId otherwise) {
  const ValueId is_above = expansion.add("Greater", {scores, expansion.scalar(threshold)});
  return expansion.add("Where", {is_above, expansion.integers({labels[1]}), otherwise});
}

ValueId transformed_scores(Expansion& expansion, ValueId scores, int64_t columns, PostTransform transform) {
  if (transform == PostTransform::kNone || (columns == 1 && transform != PostTransform::kProbit))
    return scores;
  if (transform == PostTransform::kLogistic) return expansion.add("Sigmoid", {scores});
  constexpr int64_t kFewestForVectors = 5;  // Softmax takes twice as long as a plain loop for three classes.
  if (transform == PostTransform::kSoftmax && columns >= kFewestForVectors)
    return expansion.add("Softmax", {scores});
  return expansion.add("cuelight.PostTransform", {scores},
                       {{"post_transform", static_cast<int64_t>(transform)}});
}

ValueId scores_of_both_classes(Expansion& expansion, ValueId scores, FirstScore first,
                               PostTransform transform) {
  const bool is_logistic = transform == PostTransform::kLogistic;
  const ValueId other = first == FirstScore::kNegated || is_logistic
                            ? expansion.add("Neg", {scores})
                            : expansion.add("Sub", {expansion.scalar(1), scores});
  const ValueId both = expansion.add("Concat", {other, scores}, {{"axis", int64_t{1}}});
  return is_logistic || transform == PostTransform::kProbit
             ? transformed_scores(expansion, both, 2, transform)
             : both;
}

void add_score_rules(Rules& rules) {
  rules.push_back({.name = "cuelight.BestLabel", .inputs = {2, 2}, .infer = infer_best_label});
  rules.push_back({.name = "cuelight.PostTransform",
                   .attributes = {{"post_transform", kInt}},
                   .infer = infer_post_transform});
}

}  // namespace cuelight
