#include "cuelight/runtime/ops/common/alias.h"
#include "cuelight/runtime/ops/common/channels_first.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/qlinear.h"
#include "cuelight/runtime/ops/quantized/matmul_conv.h"

// A rule has one layout, so an operator with the attribute channels_last expands to one of two: the first
// lets the compiler arrange its feature maps, and the second, named Nhwc, finds them arranged by the model.

namespace cuelight {
namespace {

Result<Types> infer_contrib_qlinear_conv(const NodeFacts& node) {
  const ChannelsFirst arranged(node);
  CUELIGHT_ASSIGN(const Types types, infer_as("QLinearConv", arranged.node()));
  return one_output(types[0].dtype, arranged.own_shape(types[0].shape));
}

Status expand_contrib_qlinear_conv(const NodeFacts& node, Expansion& expansion) {
  const std::string_view op = has_channels_last_shapes(node) ? "cuelight.NhwcQLinearConv" : "QLinearConv";
  expansion.set_output(0, add_as(op, node, expansion));
  return {};
}

// Without a kernel_shape it is global.
Result<Types> byte_pool_output(const NodeFacts& own) {
  const ChannelsFirst arranged(own);
  const NodeFacts node = arranged.node();
  Shape shape = node.input(0).shape;
  if (node.attributes().find<Shape>("kernel_shape")) {
    CUELIGHT_ASSIGN(const Window window, pooling_window(node));
    shape = window.output_shape(shape, shape[1]);
  } else {
    if (shape.size() < 3) return invalid("the input is {}, and needs a spatial axis", to_string(shape));
    std::fill(shape.begin() + 2, shape.end(), 1);
  }
  return one_output(node.input(0).dtype, arranged.own_shape(std::move(shape)));
}

Result<Types> infer_nhwc_max_pool(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kInt8, DType::kUint8}));
  return byte_pool_output(node);
}

Result<Types> infer_qlinear_pool(const NodeFacts& node) {
  CUELIGHT_TRY(expect_unary_quantization(node));
  return byte_pool_output(node);
}

Status expand_qlinear_pool(const NodeFacts& node, Expansion& expansion) {
  const std::string_view op =
      has_channels_last_shapes(node) ? "cuelight.NhwcQLinearPool" : "cuelight.QLinearPool";
  expansion.set_output(0, add_as(op, node, expansion));
  return {};
}

struct QGemmInput {
  enum : size_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kC, kYScale, kYZero };
};

Result<Product> qgemm_product(const NodeFacts& node) {
  const std::array<const Fact*, 3> inputs = {
      node.inputs()[QGemmInput::kA], node.inputs()[QGemmInput::kB],
      node.has_input(QGemmInput::kC) ? node.inputs()[QGemmInput::kC] : nullptr};
  return product_of({Node{.op = "Gemm", .attributes = node.attributes()}, inputs});
}

Result<Types> infer_qgemm(const NodeFacts& node) {
  using enum DType;
  using In = QGemmInput;
  CUELIGHT_TRY(expect_quantization(node, In::kA, In::kAScale));
  CUELIGHT_TRY(expect_input_dtype(node, In::kB, "B", {kInt8, kUint8}));
  CUELIGHT_TRY(expect_same_dtype(node, In::kBZero, In::kB));
  CUELIGHT_TRY(expect_input_dtype(node, In::kC, "C", {kInt32}));
  CUELIGHT_TRY(expect_float32(node, {In::kBScale, In::kYScale}));
  CUELIGHT_TRY(expect_input_dtype(node, In::kYZero, "the output's zero point", {kInt8, kUint8}));
  CUELIGHT_TRY(expect_one_element(node, {In::kYScale, In::kYZero}));
  if (node.has_input(In::kYZero) && !node.has_input(In::kYScale))
    return invalid("the output has a zero point, but no scale");
  CUELIGHT_ASSIGN(const Product product, qgemm_product(node));
  for (const size_t input : {In::kBScale, In::kBZero}) {
    if (node.input(input).size() != 1 && node.input(input).shape != Shape{product.columns}) {
      return invalid("input {} is {}, and must be [{}] or a scalar", input,
                     to_string(node.input(input).shape), product.columns);
    }
  }
  return one_output(node.has_input(In::kYZero) ? node.input(In::kYZero).dtype : kFloat32, product.output);
}

// The int32 products, with C.
ValueId add_qgemm_sums(const NodeFacts& node, const Product& product, Expansion& expansion) {
  using In = QGemmInput;
  const auto [rows, depth, columns] = std::tuple(product.rows, product.depth, product.columns);
  ValueId a = expansion.input(In::kA);
  if (node.attributes().integer("transA", 0) != 0 && node.input(In::kA).rank() == 2)
    a = expansion.transpose(a, {1, 0});
  const ValueId b = expansion.input(In::kB);
  const ValueId a_zero = expansion.input(In::kAZero);
  const ValueId b_zero = expansion.input(In::kBZero);
  ValueId sums = kNoValue;
  if (node.attributes().integer("transB", 0) != 0) {
    // A transposed B is the filters of a convolution over images of one pixel.
    sums = expansion.add("ConvInteger", {expansion.reshape(a, {rows, depth, 1}),
                                         expansion.reshape(b, {columns, depth, 1}), a_zero, b_zero});
    sums = expansion.reshape(sums, product.output);
  } else {
    sums = expansion.add("MatMulInteger", {expansion.reshape(a, {rows, depth}), b, a_zero, b_zero});
  }
  return node.has_input(In::kC) ? expansion.add("Add", {sums, expansion.input(In::kC)}) : sums;
}

Status expand_qgemm(const NodeFacts& node, Expansion& expansion) {
  using In = QGemmInput;
  CUELIGHT_ASSIGN(const Product product, qgemm_product(node));
  const auto flat = [&](size_t input) {
    return expansion.reshape(expansion.input(input), {node.input(input).size()});
  };
  ValueId factor = expansion.add("Mul", {expansion.scalar(product.alpha), flat(In::kAScale)});
  factor = expansion.add("Mul", {factor, flat(In::kBScale)});
  if (node.has_input(In::kYScale)) factor = expansion.add("Div", {factor, flat(In::kYScale)});
  const ValueId sums = add_qgemm_sums(node, product, expansion);
  ValueId y = expansion.add("Mul", {expansion.cast(sums, DType::kFloat32), factor});
  if (node.has_input(In::kYZero))
    y = expansion.add("QuantizeLinear", {y, expansion.scalar(1), expansion.input(In::kYZero)});
  expansion.set_output(0, y);
  return {};
}

}  // namespace

void add_qlinear_layers_rules(Rules& rules) {
  rules.push_back({.name = "com.microsoft.QGemm",
                   .inputs = {6, 9},
                   .attributes = {{"alpha", kFloat}, {"transA", kInt}, {"transB", kInt}},
                   .infer = infer_qgemm,
                   .multiply_adds = product_multiply_adds,
                   .expand = expand_qgemm});

  OpRule conv{.name = "cuelight.NhwcQLinearConv",
              .inputs = {8, 9},
              .attributes = convolution_attributes({{"channels_last", kInt}}),
              .infer = infer_contrib_qlinear_conv,
              .multiply_adds = convolution_multiply_adds<3>};
  rules.push_back(conv);
  conv.name = "com.microsoft.QLinearConv";
  conv.expand = expand_contrib_qlinear_conv;
  rules.push_back(std::move(conv));

  rules.push_back({.name = "com.microsoft.NhwcMaxPool",
                   .attributes = window_attributes({{"ceil_mode", kInt}, {"kernel_shape", kInts, true}}),
                   .infer = infer_nhwc_max_pool});
  const auto window = [](bool needs_kernel) -> std::vector<AttributeRule> {
    return {{"auto_pad", kString},
            {"ceil_mode", kInt},
            {"channels_last", kInt},
            {"count_include_pad", kInt},
            {"kernel_shape", kInts, needs_kernel},
            {"pads", kInts},
            {"strides", kInts}};
  };
  const auto add_pool = [&](OpRule rule) {
    rule.inputs = {2, 5};
    rule.infer = infer_qlinear_pool;
    rules.push_back(std::move(rule));
  };
  add_pool({.name = "com.microsoft.QLinearAveragePool",
            .attributes = window(true),
            .expand = expand_qlinear_pool});
  add_pool({.name = "com.microsoft.QLinearGlobalAveragePool",
            .attributes = {{"channels_last", kInt}},
            .expand = expand_qlinear_pool});
  add_pool({.name = "cuelight.QLinearPool", .attributes = window(false), .layout = LayoutUse::kChannelsLast});
  add_pool({.name = "cuelight.NhwcQLinearPool", .attributes = window(false)});
}

}  // namespace cuelight
