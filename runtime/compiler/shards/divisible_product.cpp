#include "cuelight/runtime/compiler/shards/divisible_product.h"

#include "cuelight/runtime/ops/forms.h"
#include "cuelight/runtime/ops/microsoft/block_quantized.h"

namespace cuelight {
namespace {

// Empty unless the input is a constant that has elements.
Shape weight_shape(const Graph& graph, const Node& node, size_t slot) {
  if (slot >= node.inputs.size() || node.inputs[slot] == kNoValue) return {};
  const Value& value = graph.values[node.inputs[slot]];
  if (!value.constant || value.decides_shape) return {};
  const TensorType type = value.whole_type();
  const bool is_known_type = type.dtype == DType::kFloat32 || is_half(type.dtype) ||
                             (node.op != "MatMul" && node.op != "Gemm" && size_of(type.dtype) == 1);
  return is_known_type && type.size() > 0 ? type.shape : Shape();
}

std::optional<DivisibleProduct> divisible_block_product(const Graph& graph, const Node& node) {
  using Input = BlockProductInput;
  const auto has = [&](size_t slot) { return slot < node.inputs.size() && node.inputs[slot] != kNoValue; };
  DivisibleProduct product{.columns = node.attributes.integer("N", 0),
                           .column_inputs = {Input::kBias, Input::kResidual}};
  if (product.columns <= 0 || has(Input::kGroups)) return std::nullopt;
  for (const size_t slot : {Input::kCodes, Input::kScales, Input::kZeros}) {
    if (!has(slot)) continue;
    const Shape shape = weight_shape(graph, node, slot);
    if (shape.empty() || shape[0] % product.columns != 0) return std::nullopt;
    product.weights.push_back({slot, 0});
  }
  return product;
}

}  // namespace

std::optional<DivisibleProduct> divisible_product(const Graph& graph, const Node& node) {
  if (node.custom_rule) return std::nullopt;
  if (node.op == "com.microsoft.MatMulNBits") return divisible_block_product(graph, node);
  const Attributes& attributes = node.attributes;
  const Shape shape = weight_shape(graph, node, node.op == "Gather" ? 0 : 1);
  if (node.op == "Conv" && shape.size() >= 3 && attributes.integer("group", 1) == 1) {
    return DivisibleProduct{.columns = shape[0],
                            .weights = {{ConvInput::kWeights, 0}},
                            .column_inputs = {ConvInput::kBias, ConvInput::kScale, ConvInput::kResidual},
                            .is_convolution = true};
  }
  if (shape.size() != 2) return std::nullopt;
  if (node.op == "Gather" && attributes.integer("axis", 0) == 0)
    return DivisibleProduct{.columns = shape[1], .weights = {{0, 1}}, .input = 1, .is_lookup = true};
  if (node.op == "MatMulInteger") {
    using Input = MatMulIntegerInput;
    constexpr size_t kZeroOfB = 3;
    return DivisibleProduct{shape[1], {{1, 1}}, 0, {kZeroOfB, Input::kScale, Input::kBias, Input::kResidual}};
  }
  if (node.op != "MatMul" && (node.op != "Gemm" || attributes.integer("transA", 0) != 0)) return std::nullopt;
  const int64_t axis = attributes.integer("transB", 0) != 0 ? 0 : 1;
  return DivisibleProduct{shape[axis], {{1, axis}}, 0, {MatMulInput::kBias, MatMulInput::kResidual}};
}

}  // namespace cuelight
