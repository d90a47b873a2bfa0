#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_deform_conv(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const Shape shape, convolution_output(node, 1, 3));
  const int64_t channels = node.input(0).shape[1];
  const int64_t groups = node.attributes().integer("offset_group", 1);
  if (groups < 1 || groups > std::max<int64_t>(channels, 1) || channels % groups != 0) {
    return invalid("offset_group is {}, and must divide the {} input channels", groups, channels);
  }
  const auto kernel = std::span(node.input(1).shape).subspan(2);
  CUELIGHT_TRY(check_limits({DType::kUint8, {channels, element_count(kernel)}}));
  Shape wanted = shape;
  wanted[1] = groups * element_count(kernel);
  CUELIGHT_TRY(expect_input_shape(node, 4, "mask", wanted));
  wanted[1] *= std::ssize(kernel);
  CUELIGHT_TRY(expect_input_shape(node, 2, "offset", wanted));
  return sampled_output(node, shape);
}

}  // namespace

void add_deform_conv_rules(Rules& rules) {
  rules.push_back({.name = "DeformConv",
                   .since = 19,
                   .inputs = {3, 5},
                   .attributes = convolution_attributes({{"offset_group", kInt}}),
                   .infer = infer_deform_conv,
                   .layout = LayoutUse::kChannelsLast,
                   .multiply_adds = convolution_multiply_adds<1>});
}

}  // namespace cuelight
