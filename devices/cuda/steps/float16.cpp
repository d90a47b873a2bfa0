#include "cuelight/devices/cuda/steps/float16.h"

#include <set>

#include "cuelight/devices/cuda/kernels/walk.h"

namespace cuelight::cuda {
namespace {

bool has_a_float16_kernel(const NodeFacts& node) {
  static const std::set<std::string_view> kWindows = {"Conv", "MaxPool", "AveragePool"};
  // clang-format off
  static const std::set<std::string_view> kOfTwoInputsAtMost = {
      "MatMul", "Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "PRelu", "Equal", "Less",
      "LessOrEqual", "Greater", "GreaterOrEqual", "Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Erf",
      "Sin", "Cos", "Floor", "Ceil", "IsNaN", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid",
      "HardSwish", "Gelu", "Softmax", "LogSoftmax", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin",
      "ReduceL1", "ReduceL2", "ReduceSumSquare", "GlobalAveragePool", "GlobalMaxPool"};
  // clang-format on
  const std::string& op = node.node().op;
  const Shape& shape = node.input(0).shape;
  // Any other beta would have C scaled and rounded before the sum.
  if (op == "Gemm") return node.attributes().real("beta", 1) == 1;
  if (op == "LayerNormalization") {
    const auto is_a_row = [&](size_t input) {
      return !node.has_input(input) || node.input(input).shape == Shape{shape.back()};
    };
    return node.attributes().integer("axis", -1) == -1 && is_a_row(1) && is_a_row(2);
  }
  return (kWindows.contains(op) && shape.size() <= 4) ||
         (kOfTwoInputsAtMost.contains(op) && node.input_count() <= 2);
}

}  // namespace

bool takes_float16(const NodeFacts& node) {
  if (!node.has_input(0) || node.input(0).dtype != DType::kFloat16 || node.node().outputs.size() != 1 ||
      !has_a_float16_kernel(node))
    return false;
  const std::vector<size_t>& lists = rule_of(node.node()).shape_inputs;
  for (size_t input = 0; input < node.input_count(); ++input) {
    if (!node.has_input(input) || std::ranges::count(lists, input) > 0) continue;
    const TensorType& type = node.input(input);
    // The libraries count in 32 bits.
    if (type.dtype != DType::kFloat16 || type.size() == 0 || type.size() > INT32_MAX ||
        type.rank() > kMostAxes)
      return false;
  }
  return true;
}

}  // namespace cuelight::cuda
