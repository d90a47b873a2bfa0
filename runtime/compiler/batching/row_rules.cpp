#include "cuelight/runtime/compiler/batching/row_rules.h"

#include <set>

#include "cuelight/runtime/compiler/winograd.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {
namespace {

using OperatorSet = std::set<std::string_view>;

// clang-format off
const OperatorSet kOnEachElement = {
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu",
    "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log",
    "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid",
    "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Sum", "Tanh", "Where"};
// Their first input has the rows on its first axis, and the others are settings or weights.
const OperatorSet kOnEachRow = {
    "ArgMax", "ArgMin", "AveragePool", "ConvInteger", "GlobalAveragePool", "GlobalMaxPool", "QLinearConv",
    "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"};
// They work along the axes from their attribute `axis` on.
const OperatorSet kAlongLaterAxes = {"LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax", "TopK"};
const OperatorSet kByWeights = {"MatMulInteger", "QLinearMatMul", "com.microsoft.MatMulNBits"};
// clang-format on

class RowCheck {
 public:
  RowCheck(const Node& node, std::span<const RowOperand> inputs, const Shape& output, int64_t axis)
      : node_(node), inputs_(inputs), output_(output), axis_(axis) {}

  bool passes() const {
    const std::string& op = node_.op;
    if (kOnEachElement.contains(op)) return broadcast(inputs_);
    if (op == "Expand") return broadcast(inputs_.first(1));
    if (op == "ConstantOfShape") return true;
    if (op == "Concat") return axis_attribute(0) != axis_ && broadcast(inputs_);
    if (op == "MatMul" && !is_same(1))
      return axis_ < std::ssize(output_) - 2 && ranks_are_at_least(2) && broadcast(inputs_);
    if (op == "Gather" && is_same(0)) return has_rows(1);
    if (op == "Gemm") return is_gemm_by_rows();
    if (!has_rows(0)) return false;
    if (op == "Reshape" || op == "Flatten" || op == "Squeeze" || op == "Unsqueeze" || op == "Identity")
      return element_count(std::span(*inputs_[0].shape).first(row_axis())) ==
             element_count(std::span(output_).first(axis_));
    if (op == "Slice") return is_slice_across_rows();
    return are_settings_the_same() && passes_with_settings();
  }

 private:
  using Kind = RowRelation::Kind;

  bool is_same(size_t slot) const {
    return slot >= inputs_.size() || !inputs_[slot].shape || inputs_[slot].relation.kind == Kind::kSame;
  }
  bool has_rows(size_t slot) const { return inputs_[slot].relation.kind == Kind::kRows; }
  int64_t row_axis() const { return inputs_[0].relation.axis; }
  int64_t rank() const { return std::ssize(*inputs_[0].shape); }
  int64_t axis_attribute(int64_t fallback) const {
    const int64_t axis = node_.attributes.integer("axis", fallback);
    return axis < 0 ? axis + rank() : axis;
  }
  bool ranks_are_at_least(size_t least) const {
    return std::ranges::all_of(inputs_,
                               [&](const RowOperand& input) { return input.shape->size() >= least; });
  }
  bool are_settings_the_same() const {
    for (size_t slot = 1; slot < inputs_.size(); ++slot) {
      if (!is_same(slot)) return false;
    }
    return true;
  }

  // Each has the rows where the output does, or is the same for all of them.
  bool broadcast(std::span<const RowOperand> operands) const {
    return std::ranges::all_of(operands, [&](const RowOperand& input) {
      if (!input.shape) return true;
      const int64_t own = axis_ - std::ssize(output_) + std::ssize(*input.shape);
      if (input.relation.kind == Kind::kRows) return input.relation.axis == own;
      return input.relation.kind == Kind::kSame && (own < 0 || (*input.shape)[own] == 1);
    });
  }

  bool is_gemm_by_rows() const {
    return has_rows(0) && row_axis() == 0 && axis_ == 0 && node_.attributes.integer("transA", 0) == 0 &&
           is_same(1) && broadcast(inputs_.subspan(2));
  }

  // A slice that goes forward and has all rows leaves them in their order.
  bool is_slice_across_rows() const {
    constexpr size_t kSteps = 4;
    const Tensor* steps = inputs_.size() > kSteps ? inputs_[kSteps].data : nullptr;
    for (int64_t index = 0; steps && index < steps->size(); ++index) {
      if (steps->as_double(index) < 0) return false;
    }
    return are_settings_the_same() && row_axis() == axis_ && output_[axis_] == (*inputs_[0].shape)[axis_];
  }

  bool passes_with_settings() const {
    const std::string& op = node_.op;
    if (op == "Transpose") return true;
    if (op == "Gather") return axis_attribute(0) != row_axis();
    if (op == "Split") return axis_attribute(0) != row_axis();
    if (op == "MatMul") return row_axis() < rank() - 1 && inputs_[1].shape->size() <= 2;
    if (kByWeights.contains(op))
      return row_axis() < rank() - 1 && std::ssize(output_) == rank() && axis_ == row_axis();
    if (op == "QuantizeLinear" || op == "DequantizeLinear")
      return inputs_[1].shape->size() <= 1 &&
             (element_count(*inputs_[1].shape) == 1 || axis_attribute(1) != axis_);
    if (kAlongLaterAxes.contains(op))
      return row_axis() < axis_attribute(op.ends_with("Softmax") && node_.opset < 13 ? 1 : -1);
    if (row_axis() != 0 || axis_ != 0) return false;
    if (op == "Conv") return !may_take_winograd(node_, *inputs_[1].shape);
    // Further outputs are indices into the whole batch, or its statistics.
    if (op == "MaxPool" || op == "BatchNormalization")
      return node_.outputs.size() == 1 && node_.attributes.integer("training_mode", 0) == 0;
    return kOnEachRow.contains(op);
  }

  const Node& node_;
  std::span<const RowOperand> inputs_;
  const Shape& output_;
  int64_t axis_;
};

}  // namespace

bool keeps_rows_apart(const Node& node, std::span<const RowOperand> inputs, const Shape& output,
                      int64_t axis) {
  return !node.custom_rule && !inputs.empty() && RowCheck(node, inputs, output, axis).passes();
}

}  // namespace cuelight
