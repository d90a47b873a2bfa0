#include <numeric>

#include "cuelight/runtime/ops/common/alias.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/matrix/matmul.h"
#include "cuelight/runtime/ops/microsoft/contrib_tensors.h"
#include "cuelight/runtime/support/printable.h"

// What ONNX Runtime's optimiser fuses in float32. Each is spelt out again, and our own fusions take it from
// there.

namespace cuelight {
namespace {

Result<Types> infer_gelu_family(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  if (node.has_input(1)) {
    if (node.input(0).rank() == 0) return invalid("the input is a scalar, and needs an axis for the bias");
    CUELIGHT_TRY(expect_input_shape(node, 1, "the bias", {node.input(0).shape.back()}));
  }
  return Types{node.input(0)};
}

Status expand_biased_gelu(const NodeFacts& node, Expansion& expansion) {
  ValueId x = expansion.input(0);
  if (node.has_input(1)) x = expansion.add("Add", {x, expansion.input(1)});
  const std::string form = node.node().op.ends_with("FastGelu") ? "tanh" : "none";
  expansion.set_output(0, expansion.add("Gelu", {x}, {{"approximate", form}}));
  return {};
}

Status expand_quick_gelu(const NodeFacts& node, Expansion& expansion) {
  const float alpha = node.attributes().real("alpha", 1.702F);
  expansion.set_output(0, expansion.add("Swish", {expansion.input(0)}, {{"alpha", alpha}}));
  return {};
}

// The order in which FusedMatMul reads the axes of a factor.
Result<Shape> fused_factor_order(const NodeFacts& node, size_t input) {
  const std::string name = input == 0 ? "A" : "B";
  Shape order(node.input(input).shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (node.attributes().integer("transBatch" + name, 0) != 0) {
    if (order.size() < 3 || node.input(0).rank() != node.input(1).rank()) {
      return invalid("with transBatch{}, A {} and B {} need the same number of axes, 3 or more", name,
                     to_string(node.input(0).shape), to_string(node.input(1).shape));
    }
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  }
  if (node.attributes().integer("trans" + name, 0) != 0 && order.size() > 1)
    std::swap(order.end()[-2], order.back());
  return order;
}

Result<Product> fused_product(const NodeFacts& node) {
  std::array<Fact, 2> factors;
  for (const size_t input : {0, 1}) {
    CUELIGHT_ASSIGN(const Shape order, fused_factor_order(node, input));
    factors[input].type.shape = permuted(node.input(input).shape, order);
  }
  const std::array<const Fact*, 2> inputs = {&factors[0], &factors[1]};
  return product_of({node.node(), inputs});
}

Result<Types> infer_fused_matmul(const NodeFacts& node) {
  CUELIGHT_TRY(expect_reals(node));
  CUELIGHT_ASSIGN(const Product product, fused_product(node));
  return one_output(node.input(0).dtype, product.output);
}

double fused_matmul_multiply_adds(const NodeFacts& node, const TensorType& output) {
  const Result<Product> product = fused_product(node);
  return product ? static_cast<double>(output.size()) * static_cast<double>(product->depth) : 0;
}

Status expand_fused_matmul(const NodeFacts& node, Expansion& expansion) {
  const auto factor = [&](size_t input) -> Result<ValueId> {
    CUELIGHT_ASSIGN(const Shape order, fused_factor_order(node, input));
    return std::ranges::is_sorted(order) ? expansion.input(input)
                                         : expansion.transpose(expansion.input(input), order);
  };
  const float alpha = node.attributes().real("alpha", 1);
  CUELIGHT_ASSIGN(const ValueId a, factor(0));
  if (node.input(1).rank() == 2) {
    // A Gemm reads a transposed weight where it is, and takes alpha.
    CUELIGHT_ASSIGN(const Product product, fused_product(node));
    const ValueId rows = expansion.reshape(a, {element_count(product.batch) * product.rows, product.depth});
    const ValueId result =
        expansion.add("Gemm", {rows, expansion.input(1)},
                      {{"alpha", alpha}, {"transB", node.attributes().integer("transB", 0)}});
    expansion.set_output(0, expansion.reshape(result, product.output));
    return {};
  }
  CUELIGHT_ASSIGN(const ValueId b, factor(1));
  ValueId result = expansion.add("MatMul", {a, b});
  if (alpha != 1) {
    const bool is_double = node.input(0).dtype == DType::kFloat64;
    result = expansion.add("Mul", {result, is_double ? expansion.constant(Tensor::of<double>({}, {alpha}))
                                                     : expansion.scalar(alpha)});
  }
  expansion.set_output(0, result);
  return {};
}

// An operator that follows a FusedGemm, and the attributes that it takes from there.
struct GemmActivation {
  std::string_view op;
  std::array<std::string_view, 2> attributes;
};

Result<GemmActivation> gemm_activation(const NodeFacts& node) {
  static constexpr GemmActivation kActivations[] = {{""},
                                                    {"Celu", {"alpha"}},
                                                    {"Elu", {"alpha"}},
                                                    {"HardSigmoid", {"alpha", "beta"}},
                                                    {"LeakyRelu", {"alpha"}},
                                                    {"ParametricSoftplus", {"alpha", "beta"}},
                                                    {"Relu"},
                                                    {"ScaledTanh", {"alpha", "beta"}},
                                                    {"Selu", {"alpha", "gamma"}},
                                                    {"Sigmoid"},
                                                    {"Softplus"},
                                                    {"Softsign"},
                                                    {"Tanh"},
                                                    {"ThresholdedRelu", {"alpha"}}};
  const std::string name = node.attributes().text("activation", "");
  const auto* found = std::ranges::find(kActivations, name, &GemmActivation::op);
  if (found == std::end(kActivations))
    return unsupported("activation '{}' is not supported", printable(name));
  for (const std::string_view attribute : found->attributes) {
    if (!attribute.empty() && !node.attributes().find<float>(fmt::format("activation_{}", attribute)))
      return invalid("{} needs the attribute 'activation_{}'", name, attribute);
  }
  return *found;
}

Result<Types> infer_fused_gemm(const NodeFacts& node) {
  CUELIGHT_TRY(gemm_activation(node));
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  return infer_as("Gemm", node);
}

Status expand_fused_gemm(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const GemmActivation activation, gemm_activation(node));
  std::vector<Attribute> attributes;
  for (const std::string_view name : activation.attributes) {
    if (!name.empty())
      attributes.push_back(
          {std::string(name), node.attributes().real(fmt::format("activation_{}", name), 0)});
  }
  const ValueId product = add_as("Gemm", node, expansion);
  expansion.set_output(
      0, activation.op.empty() ? product : expansion.add(activation.op, {product}, std::move(attributes)));
  return {};
}

constexpr size_t kFusedConvSum = 3;  // The input Z.

Result<Types> infer_fused_conv(const NodeFacts& node) {
  const std::string name = node.attributes().text("activation", "");
  const size_t needed = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu" ? 1 : 0;
  const std::array<std::string_view, 5> plain = {"", "HardSwish", "Relu", "Sigmoid", "Tanh"};
  if (needed == 0 && std::ranges::count(plain, name) == 0)
    return unsupported("activation '{}' is not supported", printable(name));
  const size_t given = node.attributes().get<std::vector<float>>("activation_params", {}).size();
  if (needed > 0 && given != needed)
    return invalid("activation_params has {} elements, but {} takes {}", given, name, needed);
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  CUELIGHT_ASSIGN(Types types, infer_as("Conv", node));
  CUELIGHT_TRY(expect_input_shape(node, kFusedConvSum, "Z", types[0].shape));
  return types;
}

Status expand_fused_conv(const NodeFacts& node, Expansion& expansion) {
  ValueId y = add_as("Conv", node, expansion);
  if (node.has_input(kFusedConvSum)) y = expansion.add("Add", {y, expansion.input(kFusedConvSum)});
  const std::string name = node.attributes().text("activation", "");
  const auto values = node.attributes().get<std::vector<float>>("activation_params", {});
  if (name == "Clip") {
    y = expansion.add(name, {y, expansion.scalar(values[0]), expansion.scalar(values[1])});
  } else if (name == "HardSigmoid") {
    y = expansion.add(name, {y}, {{"alpha", values[0]}, {"beta", values[1]}});
  } else if (name == "LeakyRelu") {
    y = expansion.add(name, {y}, {{"alpha", values[0]}});
  } else if (!name.empty()) {
    y = expansion.add(name, {y});
  }
  expansion.set_output(0, y);
  return {};
}

}  // namespace

void add_fused_layers_rules(Rules& rules) {
  const auto add_gelu = [&](std::string_view name, Arity inputs) {
    rules.push_back(
        {.name = name, .inputs = inputs, .infer = infer_gelu_family, .expand = expand_biased_gelu});
  };
  add_gelu("com.microsoft.Gelu", {1, 1});
  add_gelu("com.microsoft.BiasGelu", {2, 2});
  add_gelu("com.microsoft.FastGelu", {1, 2});
  rules.push_back({.name = "com.microsoft.QuickGelu",
                   .attributes = {{"alpha", kFloat}},
                   .infer = infer_gelu_family,
                   .expand = expand_quick_gelu});

  const auto add_matmul = [&](std::string_view name, std::vector<AttributeRule> attributes) {
    attributes.insert(attributes.end(), {{"alpha", kFloat}, {"transA", kInt}, {"transB", kInt}});
    rules.push_back({.name = name,
                     .inputs = {2, 2},
                     .attributes = std::move(attributes),
                     .infer = infer_fused_matmul,
                     .multiply_adds = fused_matmul_multiply_adds,
                     .expand = expand_fused_matmul});
  };
  add_matmul("com.microsoft.FusedMatMul", {{"transBatchA", kInt}, {"transBatchB", kInt}});
  add_matmul("com.microsoft.TransposeMatMul", {});
  rules.push_back({.name = "com.microsoft.FusedGemm",
                   .inputs = {2, 3},
                   .attributes = {{"activation", kString},
                                  {"activation_alpha", kFloat},
                                  {"activation_beta", kFloat},
                                  {"activation_gamma", kFloat},
                                  {"alpha", kFloat},
                                  {"beta", kFloat},
                                  {"transA", kInt},
                                  {"transB", kInt}},
                   .infer = infer_fused_gemm,
                   .multiply_adds = product_multiply_adds,
                   .expand = expand_fused_gemm});
  rules.push_back(
      {.name = "com.microsoft.FusedConv",
       .inputs = {2, 4},
       .attributes = convolution_attributes({{"activation", kString}, {"activation_params", kFloats}}),
       .infer = infer_fused_conv,
       .multiply_adds = convolution_multiply_adds<1>,
       .expand = expand_fused_conv});
  add_contrib_tensors_rules(rules);
}

}  // namespace cuelight
