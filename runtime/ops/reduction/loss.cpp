#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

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
  CUELIGHT_TRY(expect_input_type(node, 2, "the weights are", {scores.dtype, {scores.shape[1]}}));
  CUELIGHT_TRY(exact_choice(node, "reduction", {"mean", "sum", "none"}));
  CUELIGHT_TRY(expect_number(scores.dtype));
  return Types{{scores.dtype, node.attributes().text("reduction", "mean") == "none" ? samples : Shape()},
               scores};
}

}  // namespace

void add_loss_rules(Rules& rules) {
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
