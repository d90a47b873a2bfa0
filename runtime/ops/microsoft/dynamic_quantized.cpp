#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/quantized/matmul_conv.h"

// The products of dynamic quantisation, which give floats. DynamicQuantizeLSTM is with the recurrent layers.

namespace cuelight {
namespace {

// Where the two operators have their inputs. The factors are the first two.
struct ScaledProductInputs {
  size_t a_scale, b_scale, a_zero, b_zero, bias;

  bool quantizes_a() const { return a_scale == IntegerInputs::kNone; }
};

ScaledProductInputs scaled_product_inputs(const NodeFacts& node) {
  if (node.node().op.ends_with("ToFloat")) return {2, 3, 4, 5, 6};
  return {IntegerInputs::kNone, 2, IntegerInputs::kNone, 3, 4};
}

Result<Types> infer_scaled_product(const NodeFacts& node) {
  using enum DType;
  const ScaledProductInputs at = scaled_product_inputs(node);
  CUELIGHT_TRY(expect_float32(node, {at.a_scale, at.b_scale, at.bias}));
  CUELIGHT_TRY(at.quantizes_a() ? expect_float32(node, {0})
                                : expect_input_dtype(node, 0, "A", {kInt8, kUint8}));
  CUELIGHT_TRY(expect_input_dtype(node, 1, "B", {kInt8, kUint8}));
  CUELIGHT_TRY(expect_same_dtype(node, at.a_zero, 0));
  CUELIGHT_TRY(expect_same_dtype(node, at.b_zero, 1));
  CUELIGHT_ASSIGN(const Product product, product_of(node));
  CUELIGHT_TRY(parameter_strides(node, at.a_zero, product, ProductSide::kLeft));
  CUELIGHT_TRY(parameter_strides(node, at.b_zero, product, ProductSide::kRight));
  // The optimiser takes any two factors of the product for the scales, in either order.
  for (const size_t input : {at.a_scale, at.b_scale}) {
    if (node.has_input(input) && node.input(input).size() != 1 &&
        !broadcasts_to(node.input(input).shape, product.output)) {
      return invalid("input {} is {}, which does not broadcast to the product {}", input,
                     to_string(node.input(input).shape), to_string(product.output));
    }
  }
  if (node.has_input(at.bias) && node.input(at.bias).size() != product.columns) {
    return invalid("the bias is {}, and must have an element for each of the {} columns",
                   to_string(node.input(at.bias).shape), product.columns);
  }
  return one_output(kFloat32, product.output);
}

// In the form that is fused into one step after the quantisation.
Status expand_scaled_product(const NodeFacts& node, Expansion& expansion) {
  const ScaledProductInputs at = scaled_product_inputs(node);
  const auto scale_at = [&](size_t input) {
    const bool has_spare_axes = node.input(input).size() == 1 && node.input(input).rank() > 0;
    return has_spare_axes ? expansion.reshape(expansion.input(input), {}) : expansion.input(input);
  };
  // The integers, their scale and their zero point.
  const std::vector<ValueId> a =
      at.quantizes_a() ? expansion.add_with_outputs(3, "DynamicQuantizeLinear", {expansion.input(0)})
                       : std::vector{expansion.input(0), scale_at(at.a_scale), expansion.input(at.a_zero)};
  const ValueId scale = expansion.add("Mul", {a[1], scale_at(at.b_scale)});
  ValueId bias = expansion.input(at.bias);
  if (node.has_input(at.bias)) {
    const Shape shape = node.input(1).rank() > 1 ? Shape{node.input(at.bias).size()} : Shape{};
    if (node.input(at.bias).shape != shape) bias = expansion.reshape(bias, shape);
  }
  const ValueId sums =
      expansion.add("MatMulInteger", {a[0], expansion.input(1), a[2], expansion.input(at.b_zero)});
  const ValueId scaled = expansion.add("Mul", {expansion.cast(sums, DType::kFloat32), scale});
  expansion.set_output(0, bias == kNoValue ? scaled : expansion.add("Add", {scaled, bias}));
  return {};
}

}  // namespace

void add_dynamic_quantized_rules(Rules& rules) {
  const auto add = [&](std::string_view name, Arity inputs) {
    rules.push_back({.name = name,
                     .inputs = inputs,
                     .infer = infer_scaled_product,
                     .multiply_adds = product_multiply_adds,
                     .expand = expand_scaled_product});
  };
  add("com.microsoft.DynamicQuantizeMatMul", {3, 5});
  add("com.microsoft.MatMulIntegerToFloat", {4, 7});
}

}  // namespace cuelight
