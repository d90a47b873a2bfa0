#pragma once

#include "cuelight/devices/cpu/kernels/ml/tree_table.h"

// From what the trees gave a row to its outputs. ONNX leaves most cases of one target or two classes open, so
// these follow ONNX Runtime, which the converters are written for.

namespace cuelight::cpu {

template <class Real>
void finish_regression(const TreeEnsemble& ensemble, const TreeTable<Real>& table, std::span<Real> scores) {
  const std::span base_values = table.base_values;
  for (size_t target = 0; target < scores.size(); ++target) {
    if (is_unscored(scores[target])) {  // It does not get its base value either.
      scores[target] = 0;
      continue;
    }
    if (ensemble.aggregate == TreeAggregate::kAverage) scores[target] /= static_cast<Real>(table.trees);
    scores[target] += base_values.empty() ? 0 : base_values[target];
  }
  if (scores.size() > 1 || ensemble.transform == PostTransform::kProbit)
    transform_scores(ensemble.transform, scores);
}

// These return the label. With no class scored there is none.
template <class Real>
std::optional<int64_t> finish_many_classes(PostTransform transform, const TreeTable<Real>& table,
                                           std::span<Real> scores) {
  const std::span base_values = table.base_values;
  int64_t best = -1;
  for (int64_t target = 0; target < std::ssize(scores); ++target) {
    const bool competes = !base_values.empty() || !is_unscored(scores[target]);
    scores[target] += base_values.empty() ? 0 : base_values[target];
    if (competes && (best < 0 || scores[target] > scores[best])) best = target;
  }
  transform_scores(transform, scores);
  return best < 0 ? std::nullopt : std::optional(table.labels[best]);
}

template <class Real>
int64_t finish_one_class(PostTransform transform, const TreeTable<Real>& table, Real& score) {
  score += table.base_values.empty() ? 0 : table.base_values[0];
  const int64_t label = score > 0 ? 1 : 0;
  if (transform == PostTransform::kProbit) score = probit_score(score);
  return label;
}

template <class Real>
int64_t finish_two_classes(PostTransform transform, const TreeTable<Real>& table, std::span<Real> scores) {
  const std::span base_values = table.base_values;
  const bool has_first = !is_unscored(scores[0]), has_second = !is_unscored(scores[1]);
  if (base_values.size() == 2 && has_second) {
    scores[1] = base_values[1] + scores[0];
    scores[0] = -scores[1];
  } else if (!base_values.empty()) {
    scores[0] += base_values[0];
  }
  if (!has_first) scores[0] = 0;
  if (!has_second) scores[1] = 0;

  // Weights of one class that are never negative are taken for probabilities, and others for margins.
  const bool is_probability = table.weighs_one_target && !table.has_negative_weight;
  const size_t winner = scores[has_second ? 1 : 0] > (is_probability ? Real{0.5} : 0) ? 1 : 0;
  const int64_t label = table.weighs_one_target ? table.labels[winner] : static_cast<int64_t>(winner);

  if (has_second || base_values.size() == 2) {
    transform_scores(transform, scores);
  } else if (transform == PostTransform::kProbit) {
    scores[0] = probit_score(scores[0]);
  } else if (table.weighs_one_target || base_values.empty()) {
    // The first class's score stands for the second class, and its opposite for the first.
    const bool is_logistic = transform == PostTransform::kLogistic;
    scores[1] = scores[0];
    scores[0] = is_probability && !is_logistic ? 1 - scores[1] : -scores[1];
    if (is_logistic) transform_scores(transform, scores);
  }
  return label;
}

template <class Real>
std::optional<int64_t> finish_classes(PostTransform transform, const TreeTable<Real>& table,
                                      std::span<Real> scores) {
  if (scores.size() == 1) return finish_one_class(transform, table, scores[0]);
  if (scores.size() == 2) return finish_two_classes(transform, table, scores);
  return finish_many_classes(transform, table, scores);
}

}  // namespace cuelight::cpu
