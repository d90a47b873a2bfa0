#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <numbers>
#include <span>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/graph/attributes.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

// What a classifier or regressor does last to each row of scores. Numbered as TreeEnsemble's attribute is.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

// Reads `post_transform`: a name, or for TreeEnsemble a number.
inline Result<PostTransform> post_transform_of(const Attributes& attributes) {
  constexpr std::string_view kNames[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  if (const auto* number = attributes.find<int64_t>("post_transform")) {
    if (*number >= 0 && *number < std::ssize(kNames)) return static_cast<PostTransform>(*number);
    return invalid("post_transform is {}, but must be 0 to 4", *number);
  }
  const std::string name = attributes.text("post_transform", "NONE");
  const auto* found = std::ranges::find(kNames, name);
  if (found != std::end(kNames)) return static_cast<PostTransform>(found - std::begin(kNames));
  return invalid("post_transform is '{}', but must be NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO or PROBIT",
                 printable(name));
}

template <std::floating_point T>
T logistic_score(T score) {
  return 1 / (1 + std::exp(-score));
}

// Winitzki's approximation of the inverse error function, in float32, as ONNX Runtime has it. It is up to
// 0.2% from the exact probit, so a better one would not give the same answers.
template <std::floating_point T>
T probit_score(T score) {
  constexpr float kA = 0.147f;
  const float x = 2 * static_cast<float>(score) - 1;
  const float log = std::log((1 - x) * (1 + x));
  const float middle = 2 / (std::numbers::pi_v<float> * kA) + 0.5f * log;
  const float size = 1.41421356f * std::sqrt(std::sqrt(middle * middle - 1 / kA * log) - middle);
  return x < 0 ? -size : size;
}

// With `skip_zeros`, a score within 1e-7 of zero has no share. A row of such scores gives NaN.
template <std::floating_point T>
void softmax_scores(std::span<T> scores, bool skip_zeros) {
  T largest = std::numeric_limits<T>::lowest();
  for (const T score : scores) largest = std::max(largest, score);
  T sum = 0;
  for (T& score : scores) {
    if (skip_zeros && !(std::abs(score) > static_cast<T>(1e-7f))) {
      score *= std::exp(-largest);
    } else {
      score = std::exp(score - largest);
      sum += score;
    }
  }
  for (T& score : scores) score /= sum;
}

// Transforms one row in place, whatever its length. ONNX Runtime treats a row of one score differently in
// each operator, which is left to the caller.
template <std::floating_point T>
void transform_scores(PostTransform transform, std::span<T> scores) {
  switch (transform) {
    case PostTransform::kNone:
      break;
    case PostTransform::kSoftmax:
    case PostTransform::kSoftmaxZero:
      softmax_scores(scores, transform == PostTransform::kSoftmaxZero);
      break;
    case PostTransform::kLogistic:
      for (T& score : scores) score = logistic_score(score);
      break;
    case PostTransform::kProbit:
      for (T& score : scores) score = probit_score(score);
      break;
  }
}

}  // namespace cuelight
