#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/common/window.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Shape> unpooled_shape(const NodeFacts& node) {
  const Shape& input = node.input(0).shape;
  CUELIGHT_ASSIGN(const Window window, transposed_window(node, node.attributes().integers("kernel_shape")));
  Shape implied = window.input_shape(input[0], input[1], input.size() - 2);
  if (!node.has_input(2)) return implied;
  CUELIGHT_ASSIGN(Shape given, constant_integers(node, 2));
  if (given.size() != implied.size() || given[0] != implied[0] || given[1] != implied[1]) {
    return invalid("output_shape is {}, and must have the axes, the batch and the channels of the input {}",
                   to_string(given), to_string(input));
  }
  return given;
}

Result<Types> infer_max_unpool(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  if (!is_floating(input.dtype)) return unsupported("{} inputs are not supported", name_of(input.dtype));
  CUELIGHT_TRY(expect_input_type(node, 1, "the indices are", {DType::kInt64, input.shape}));
  CUELIGHT_ASSIGN(const Shape shape, unpooled_shape(node));
  return one_output(input.dtype, shape);
}

}  // namespace

void add_max_unpool_rules(Rules& rules) {
  rules.push_back({.name = "MaxUnpool",
                   .since = 9,
                   .inputs = {2, 3},
                   .attributes = {{"kernel_shape", kInts, true}, {"pads", kInts}, {"strides", kInts}},
                   .infer = infer_max_unpool,
                   .shape_inputs = {2}});
}

}  // namespace cuelight
