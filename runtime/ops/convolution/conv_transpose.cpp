#include "cuelight/runtime/ops/convolution/conv_transpose.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_conv_transpose(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_TRY(expect_filters(node, 1));
  const Shape& input = node.input(0).shape;
  const Shape& weights = node.input(1).shape;
  const int64_t groups = node.attributes().integer("group", 1);
  int64_t filters = 0;
  if (groups < 1 || input[1] % groups != 0 || __builtin_mul_overflow(weights[1], groups, &filters)) {
    return invalid("group is {}, and must divide the {} input channels", groups, input[1]);
  }
  if (weights[0] != input[1]) {
    return invalid("the weights {} take {} channels, but the input {} has {}", to_string(weights), weights[0],
                   to_string(input), input[1]);
  }
  CUELIGHT_TRY(expect_bias(node, 2, filters));
  CUELIGHT_ASSIGN(const Window window, conv_transpose_window(node));
  return one_output(node.input(0).dtype, window.input_shape(input[0], filters, input.size() - 2));
}

double conv_transpose_multiply_adds(const NodeFacts& node, const TensorType&) {
  const int64_t for_each_input = element_count(std::span(node.input(1).shape).subspan(1));
  return static_cast<double>(node.input(0).size()) * static_cast<double>(for_each_input);
}

Result<Types> infer_col2im(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  if (input.dtype != DType::kBool) CUELIGHT_TRY(expect_number(input.dtype));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the input", 3));
  CUELIGHT_ASSIGN(const Window window, col2im_window(node));
  const auto& [depth, height, width] = window.axes;
  if (!check_limits({DType::kUint8, {depth.output, height.output, width.output}}) ||
      input.shape[2] != window.output_pixels()) {
    return invalid("the input {} has {} blocks, which is not what the image holds", to_string(input.shape),
                   input.shape[2]);
  }
  if (input.shape[1] % window.taps() != 0) {
    return invalid("axis 1 of the input {} is no multiple of a block's {} elements", to_string(input.shape),
                   window.taps());
  }
  return one_output(input.dtype,
                    window.input_shape(input.shape[0], input.shape[1] / window.taps(), node.input(1).size()));
}

}  // namespace

Result<Window> conv_transpose_window(const NodeFacts& node) {
  return transposed_window(node, std::span(node.input(1).shape).subspan(2));
}

Result<Window> col2im_window(const NodeFacts& node) {
  CUELIGHT_ASSIGN(Shape image, constant_integers(node, 1));
  CUELIGHT_ASSIGN(const Shape block, constant_integers(node, 2));
  CUELIGHT_TRY(check_limits({DType::kUint8, image}));
  image.insert(image.begin(), 2, 1);
  return window_over(node, image, block);
}

void add_conv_transpose_rules(Rules& rules) {
  rules.push_back({.name = "ConvTranspose",
                   .inputs = {2, 3},
                   .attributes = convolution_attributes({{"output_padding", kInts}, {"output_shape", kInts}}),
                   .infer = infer_conv_transpose,
                   .layout = LayoutUse::kChannelsLast,
                   .multiply_adds = conv_transpose_multiply_adds});
  rules.push_back({.name = "Col2Im",
                   .since = 18,
                   .inputs = {3, 3},
                   .attributes = {{"dilations", kInts}, {"pads", kInts}, {"strides", kInts}},
                   .infer = infer_col2im,
                   .shape_inputs = {1, 2}});
}

}  // namespace cuelight
