#pragma once

#include "cuelight/runtime/ops/ml/features.h"
#include "cuelight/runtime/ops/ml/post_transform.h"

// From the scores of a linear model or an SVM to its outputs.

namespace cuelight {

// Of a classifier, once split_string_labels() has seen it. There is at least one.
Result<std::span<const int64_t>> class_labels(const NodeFacts& node);

// For each row, the label of the first of its largest scores.
ValueId best_label(Expansion& expansion, ValueId scores, std::span<const int64_t> labels);
// The second of two labels where the score is above `threshold`, and elsewhere `otherwise`.
ValueId second_label_above(Expansion& expansion, ValueId scores, float threshold,
                           std::span<const int64_t> labels, ValueId otherwise);

// Of a matrix with that many columns. As in ONNX Runtime, only PROBIT changes a single column.
ValueId transformed_scores(Expansion& expansion, ValueId scores, int64_t columns, PostTransform transform);

// How the first of two classes gets a score from that of the second.
enum class FirstScore : bool { kOneMinus, kNegated };
// Two columns from one. As in ONNX Runtime, LOGISTIC always negates, and the softmaxes change nothing.
ValueId scores_of_both_classes(Expansion& expansion, ValueId scores, FirstScore first,
                               PostTransform transform);

}  // namespace cuelight
