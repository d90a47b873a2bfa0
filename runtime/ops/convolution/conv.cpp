#include "cuelight/runtime/ops/convolution/conv.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_conv(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const Shape shape, convolution_output(node, 1, 2));
  return one_output(node.input(0).dtype, shape);
}

}  // namespace

Status expect_filters(const NodeFacts& node, size_t weights_input) {
  const Shape& input = node.input(0).shape;
  const Shape& weights = node.input(weights_input).shape;
  if (input.size() < 3 || weights.size() != input.size()) {
    return invalid("the input {} and the weights {} need the same number of axes, 3 or more",
                   to_string(input), to_string(weights));
  }
  const Shape kernel = node.attributes().integers("kernel_shape");
  if (!kernel.empty() && !std::ranges::equal(kernel, std::span(weights).subspan(2))) {
    return invalid("kernel_shape is {}, but the weights are {}", to_string(kernel), to_string(weights));
  }
  return {};
}

Status expect_bias(const NodeFacts& node, size_t input, int64_t filters) {
  if (!node.has_input(input) || node.input(input).shape == Shape{filters}) return {};
  return invalid("the bias is {}, and must be [{}]", to_string(node.input(input).shape), filters);
}

Result<Shape> convolution_output(const NodeFacts& node, size_t weights_input, size_t bias_input) {
  CUELIGHT_TRY(expect_filters(node, weights_input));
  const Shape& input = node.input(0).shape;
  const Shape& weights = node.input(weights_input).shape;
  const int64_t groups = node.attributes().integer("group", 1);
  const int64_t filters = weights[0];
  if (groups < 1 || input[1] % groups != 0 || filters % groups != 0) {
    return invalid("group is {}, and must divide the {} input and {} output channels", groups, input[1],
                   filters);
  }
  if (weights[1] != input[1] / groups) {
    return invalid("the weights {} take {} channels in each group, but the input {} has {}",
                   to_string(weights), weights[1], to_string(input), input[1] / groups);
  }
  CUELIGHT_TRY(expect_bias(node, bias_input, filters));
  CUELIGHT_ASSIGN(const Window window, convolution_window(node, weights_input));
  return window.output_shape(input, filters);
}

bool sums_exactly(std::span<const float> filter) {
  return std::ranges::all_of(filter, [](float weight) { return 256 * weight == std::trunc(256 * weight); });
}

std::vector<AttributeRule> convolution_attributes(std::vector<AttributeRule> others) {
  others.push_back({"group", kInt});
  others.push_back({"kernel_shape", kInts});
  return window_attributes(std::move(others));
}

void add_conv_rules(Rules& rules) {
  rules.push_back({.name = "Conv",
                   .inputs = {2, 3},
                   .attributes = convolution_attributes(),
                   .infer = infer_conv,
                   .layout = LayoutUse::kChannelsLast,
                   .multiply_adds = convolution_multiply_adds<1>});
}

}  // namespace cuelight
