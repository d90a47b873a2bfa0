#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// One core eliminates a whole matrix, without blocking for the cache. This one takes a few seconds.
constexpr int64_t kLargestDeterminant = 2048;

Result<Types> infer_det(const NodeFacts& node) {
  const Shape& shape = node.input(0).shape;
  if (shape.size() < 2 || shape.back() != shape[shape.size() - 2]) {
    return invalid("the input has shape {}, but must hold square matrices", to_string(shape));
  }
  if (shape.back() > kLargestDeterminant) {
    return unsupported("the matrices have {} rows, and the limit is {}", shape.back(), kLargestDeterminant);
  }
  CUELIGHT_TRY(expect_reals(node));
  return one_output(node.input(0).dtype, {shape.begin(), shape.end() - 2});
}

double det_multiply_adds(const NodeFacts& node, const TensorType&) {
  return static_cast<double>(node.input(0).size()) * static_cast<double>(node.input(0).shape.back()) / 3;
}

Result<Types> infer_loss(const NodeFacts& node) {
  const TensorType& scores = node.input(0);
  if (!is_floating(scores.dtype) || scores.rank() < 2) {
    return invalid("the scores are {}, but must be real and have two axes or more", to_string(scores));
  }
  CUELIGHT_TRY(expect_indices(node));
  Shape samples = scores.shape;
  samples.erase(samples.begin() + 1);
  if (node.input(1).shape != samples) {
    return invalid("the labels have shape {}, but must have {}", to_string(node.input(1).shape),
                   to_string(samples));
  }
  const TensorType weights{scores.dtype, {scores.shape[1]}};
  if (node.has_input(2) && node.input(2) != weights) {
    return invalid("the weights are {}, but must be {}", to_string(node.input(2)), to_string(weights));
  }
  const std::string reduction = node.attributes().text("reduction", "mean");
  if (reduction != "none" && reduction != "sum" && reduction != "mean") {
    return invalid("'reduction' must be 'none', 'sum' or 'mean'");
  }
  CUELIGHT_TRY(expect_number(scores.dtype));
  return Types{{scores.dtype, reduction == "none" ? samples : Shape()}, scores};
}

}  // namespace

void add_arithmetic_rules(Rules& rules) {
  using enum AttributeKind;
  rules.push_back({.name = "Det", .since = 11, .infer = infer_det, .multiply_adds = det_multiply_adds});
  for (const std::string_view name : {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}) {
    rules.push_back({.name = name,
                     .since = 12,
                     .inputs = {2, 3},
                     .outputs = {1, name == "SoftmaxCrossEntropyLoss" ? 2 : 1},
                     .attributes = {{"ignore_index", kInt}, {"reduction", kString}},
                     .infer = infer_loss});
  }
}

}  // namespace cuelight
