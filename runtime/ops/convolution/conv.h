#pragma once

#include "cuelight/runtime/ops/common/window.h"

namespace cuelight {

// Checks the shapes of a convolution whose weights and bias are these inputs, and gives the output's.
Result<Shape> convolution_output(const NodeFacts& node, size_t weights_input, size_t bias_input);
// The weights have the input's rank, and agree with kernel_shape.
Status expect_filters(const NodeFacts& node, size_t weights_input);
Status expect_bias(const NodeFacts& node, size_t input, int64_t filters);

// Whether all weights are multiples of 1/256, as in filters that count or find edges. Their sums of whole
// numbers are exact, and any rounding that we added would show in a later Floor or Greater.
bool sums_exactly(std::span<const float> filter);

// Those of Conv, and `others`.
std::vector<AttributeRule> convolution_attributes(std::vector<AttributeRule> others = {});

template <size_t kWeights>
double convolution_multiply_adds(const NodeFacts& node, const TensorType& output) {
  const int64_t for_each_output = element_count(std::span(node.input(kWeights).shape).subspan(1));
  return static_cast<double>(output.size()) * static_cast<double>(for_each_output);
}

}  // namespace cuelight
