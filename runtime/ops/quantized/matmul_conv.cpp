#include "cuelight/runtime/ops/quantized/matmul_conv.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// Checks what the four operators have in common, and gives the output's element type.
Result<DType> integer_output_type(const NodeFacts& node, const IntegerInputs& at) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the first factor", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_dtype(node, at.b, "the second factor", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_dtype(node, at.y_zero, "the output's zero point", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_same_dtype(node, at.a_zero, 0));
  CUELIGHT_TRY(expect_same_dtype(node, at.b_zero, at.b));
  if (!at.requantizes()) return DType::kInt32;

  for (const size_t input : {at.a_scale, at.b_scale, at.y_scale}) {
    const DType dtype = node.input(input).dtype;
    if (dtype != DType::kFloat32) return unsupported("{} scales are not supported", name_of(dtype));
  }
  CUELIGHT_TRY(expect_input_dtype(node, at.bias, "the bias", {DType::kInt32}));
  CUELIGHT_TRY(expect_one_element(node, {at.y_scale, at.y_zero}));
  return node.input(at.y_zero).dtype;
}

Result<Types> infer_integer_matmul(const NodeFacts& node) {
  const IntegerInputs at = integer_inputs(node);
  CUELIGHT_ASSIGN(const DType dtype, integer_output_type(node, at));
  CUELIGHT_ASSIGN(const Product product, integer_product_of(node));
  for (const size_t input : {at.a_scale, at.a_zero})
    CUELIGHT_TRY(parameter_strides(node, input, product, ProductSide::kLeft));
  for (const size_t input : {at.b_scale, at.b_zero})
    CUELIGHT_TRY(parameter_strides(node, input, product, ProductSide::kRight));
  return one_output(dtype, product.output);
}

Result<Types> infer_integer_conv(const NodeFacts& node) {
  const IntegerInputs at = integer_inputs(node);
  CUELIGHT_ASSIGN(const DType dtype, integer_output_type(node, at));
  CUELIGHT_ASSIGN(const Shape shape, convolution_output(node, at.b, at.bias));
  CUELIGHT_TRY(expect_one_element(node, {at.a_scale, at.a_zero}));
  for (const size_t input : {at.b_scale, at.b_zero}) {
    if (node.has_input(input) && node.input(input).size() != 1 &&
        node.input(input).shape != Shape{shape[1]}) {
      return invalid("input {} is {}, and must be [{}] or a scalar", input,
                     to_string(node.input(input).shape), shape[1]);
    }
  }
  return one_output(dtype, shape);
}

}  // namespace

IntegerInputs integer_inputs(const NodeFacts& node) {
  if (node.node().op.ends_with("Integer")) return {.a_zero = 2, .b = 1, .b_zero = 3};
  return {.a_scale = 1, .a_zero = 2, .b = 3, .b_scale = 4, .b_zero = 5, .y_scale = 6, .y_zero = 7, .bias = 8};
}

Result<Product> integer_product_of(const NodeFacts& node) {
  const std::array<const Fact*, 2> factors = {node.inputs()[0], node.inputs()[integer_inputs(node).b]};
  // Only the step of a fused Gemm has attributes.
  if (!node.attributes().all.empty())
    return product_of({Node{.op = "Gemm", .attributes = node.attributes()}, factors});
  return product_of({node.node(), factors});
}

Result<Shape> parameter_strides(const NodeFacts& node, size_t input, const Product& product,
                                ProductSide factor) {
  if (!node.has_input(input) || node.input(input).size() == 1) return Shape(product.batch.size() + 1, 0);
  const bool is_left = factor == ProductSide::kLeft;
  Shape own = node.input(input).shape;
  if (is_left && own.size() == 1) own.push_back(1);
  Shape whole = product.batch;
  whole.push_back(is_left ? product.rows : 1);
  whole.push_back(is_left ? 1 : product.columns);
  if (!broadcasts_to(own, whole)) {
    return invalid("input {} is {}, and must be a scalar or have an element for each {}, as in {}", input,
                   to_string(node.input(input).shape), is_left ? "row" : "column", to_string(whole));
  }
  Shape strides = broadcast_strides(own, whole);
  strides.erase(strides.end() - (is_left ? 1 : 2));
  return strides;
}

void add_matmul_conv_rules(Rules& rules) {
  const auto add_matmul = [&](std::string_view name, Arity inputs) {
    rules.push_back({.name = name,
                     .since = 10,
                     .inputs = inputs,
                     .infer = infer_integer_matmul,
                     .multiply_adds = product_multiply_adds});
  };
  const auto add_conv = [&](std::string_view name, Arity inputs,
                            decltype(OpRule::multiply_adds) multiply_adds) {
    rules.push_back({.name = name,
                     .since = 10,
                     .inputs = inputs,
                     .attributes = convolution_attributes(),
                     .infer = infer_integer_conv,
                     .layout = LayoutUse::kChannelsLast,
                     .multiply_adds = multiply_adds});
  };
  add_matmul("MatMulInteger", {2, 4});
  add_matmul("QLinearMatMul", {8, 8});
  add_conv("ConvInteger", {2, 4}, convolution_multiply_adds<1>);
  add_conv("QLinearConv", {8, 9}, convolution_multiply_adds<3>);
}

}  // namespace cuelight
