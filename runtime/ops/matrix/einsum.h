#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// An Einsum, as a chain of sums over one or two tensors each. A label is a letter or an axis of the ellipsis.
struct EinsumPlan {
  // In elements, for each label. It is 0 where the tensor lacks the label, or has it with size 1.
  using Strides = Shape;

  // Multiplies its operands, and sums over the labels that its result lacks.
  struct Step {
    size_t left = 0;
    std::optional<size_t> right;
    int64_t elements = 0;  // Of the result, for one index of the shared labels.
  };

  Shape sizes;  // Of each label.
  Shape output;
  // The inputs, and then the result of each step, of which the last is the output.
  std::vector<Strides> tensors;
  // Empty where a label has size 0, which makes the output zeros.
  std::vector<Step> steps;
  // With several steps: labels of the output and of every input. The steps are done for each of their
  // indices, so the results in between lack them.
  std::vector<size_t> shared_labels;
  double multiply_adds = 0;
};

// Reads the equation, and fills in the sizes, the output's shape and the strides of the inputs and the
// output.
Result<EinsumPlan> read_equation(const NodeFacts& node);
Result<EinsumPlan> plan_einsum(const NodeFacts& node);

}  // namespace cuelight
