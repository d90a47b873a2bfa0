#include "cuelight/devices/cuda/steps/float16.h"
#include "cuelight/devices/cuda/steps/step_builder.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/elementwise/activation.h"

namespace cuelight::cuda {
namespace {

using Operation = Formula::Operation;

Status map_to_output(StepBuilder& step, const Formula& formula, const std::vector<View>& inputs) {
  const TensorType& y = step.binding.output(0);
  return step.map(formula, step.stored(y.shape), step.out(0), y.dtype, inputs);
}

View output_so_far(const StepBuilder& step) {
  const TensorType& y = step.binding.output(0);
  return {step.out(0), y.dtype, strides_of(step.stored(y.shape))};
}

// The type of input `decisive` is the one that it computes in.
Result<Formula> formula_for(const StepBuilder& step, Operation operation, size_t decisive = 0) {
  const DType dtype = step.binding.input(decisive).dtype;
  const bool in_integers = !is_floating(dtype);
  // Through float32, an integer would be rounded twice.
  if (in_integers &&
      (!Formula::takes_integers(operation) || step.binding.output(0).dtype == DType::kBfloat16))
    return unsupported("it computes in {}", name_of(dtype));
  return Formula{.operation = operation, .in_integers = in_integers};
}

template <Operation kOperation>
Status unary(StepBuilder& step) {
  CUELIGHT_ASSIGN(const Formula formula, formula_for(step, kOperation));
  return map_to_output(step, formula, {step.broadcast(0)});
}

// Combines the first two inputs, and then the result with each further one.
template <Operation kOperation>
Status folded(StepBuilder& step) {
  if (step.binding.input_count() == 1) return unary<Operation::kFirst>(step);
  CUELIGHT_ASSIGN(const Formula formula, formula_for(step, kOperation));
  for (size_t input = 1; input < step.binding.input_count(); ++input) {
    CUELIGHT_TRY(map_to_output(
        step, formula, {input == 1 ? step.broadcast(0) : output_so_far(step), step.broadcast(input)}));
  }
  return {};
}

template <Operation kOperation>
Status swapped(StepBuilder& step) {
  CUELIGHT_ASSIGN(const Formula formula, formula_for(step, kOperation));
  return map_to_output(step, formula, {step.broadcast(1), step.broadcast(0)});
}

Status power(StepBuilder& step) {
  // float32 would lose whether a large exponent is odd.
  const Tensor* known = step.binding.constant(1);
  const bool is_small = known && known->size() == 1 && std::abs(known->as_double(0)) <= 0x1p24;
  if (!is_floating(step.binding.input(1).dtype) && !is_small)
    return unsupported("its exponents are integers");
  return folded<Operation::kPower>(step);
}

Status where(StepBuilder& step) {
  CUELIGHT_ASSIGN(const Formula formula, formula_for(step, Operation::kWhere, 1));
  return map_to_output(step, formula, {step.broadcast(0), step.broadcast(1), step.broadcast(2)});
}

Status activation_operator(StepBuilder& step) {
  // It is the same function of float16.
  std::vector<const Fact*> inputs(step.binding.inputs().begin(), step.binding.inputs().end());
  const Fact widened{{DType::kFloat32}};
  if (takes_float16(step.binding)) inputs[0] = &widened;
  const std::optional<Activation> activation = activation_of({step.binding.node(), inputs});
  if (!activation) return unsupported("it is no activation of float32 with constant parameters");
  return map_to_output(step, {.activation = *activation}, {step.broadcast(0)});
}

Status activation_form(StepBuilder& step) {
  return map_to_output(step, {.activation = step.binding.form<ActivationForm>().activation},
                       {step.broadcast(0)});
}

// Of a tensor that has one element for each channel of the output.
View per_channel(const StepBuilder& step, Place place) {
  const int64_t rank = step.binding.output(0).rank();
  Shape strides(rank);
  if (rank > 1) strides[storage_axis(1, step.binding.layout(), rank)] = 1;
  return {place, DType::kFloat32, std::move(strides)};
}

Status channel_affine(StepBuilder& step) {
  return map_to_output(
      step,
      {.operation = Operation::kMultiplyAdd, .activation = step.binding.form<ChannelAffineForm>().activation},
      {step.broadcast(0), per_channel(step, step.in(1)), per_channel(step, step.in(2))});
}

Status batch_normalization(StepBuilder& step) {
  enum Input : size_t { kX, kScale, kBias, kMean, kVariance };
  const cpu::Binding& binding = step.binding;
  const int64_t channels = binding.input(kX).rank() > 1 ? binding.input(kX).shape[1] : 1;
  const auto is_plain = [&](size_t input) {
    return binding.input(input) == TensorType{DType::kFloat32, {channels}};
  };
  CUELIGHT_TRY(expect_floats(binding));
  if (binding.output_count() > 1 || binding.attributes().integer("training_mode", 0) != 0 ||
      !std::ranges::all_of(std::array{kScale, kBias, kMean, kVariance}, is_plain))
    return unsupported("it trains, or its statistics are not float32 for each channel");
  const Place factors = step.scratch(channels * sizeof(float));
  CUELIGHT_TRY(
      step.map({.operation = Operation::kOverRoot, .parameter = binding.attributes().real("epsilon", 1e-5F)},
               {channels}, factors, DType::kFloat32,
               {{step.in(kScale), DType::kFloat32, {1}}, {step.in(kVariance), DType::kFloat32, {1}}}));
  CUELIGHT_TRY(map_to_output(step, {.operation = Operation::kSubtract},
                             {step.broadcast(kX), per_channel(step, step.in(kMean))}));
  return map_to_output(step, {.operation = Operation::kMultiplyAdd},
                       {output_so_far(step), per_channel(step, factors), per_channel(step, step.in(kBias))});
}

}  // namespace

void add_elementwise_steps(StepFunctions& steps) {
  for (const char* op :
       {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Swish"})
    steps[op] = activation_operator;
  steps.insert({
      {"Add", folded<Operation::kAdd>},
      {"Sum", folded<Operation::kAdd>},
      {"Sub", folded<Operation::kSubtract>},
      {"Mul", folded<Operation::kMultiply>},
      {"Div", folded<Operation::kDivide>},
      {"Pow", power},
      {"PRelu", folded<Operation::kPRelu>},
      {"Max", folded<Operation::kMax>},
      {"Min", folded<Operation::kMin>},
      {"Equal", folded<Operation::kEqual>},
      {"Less", folded<Operation::kLess>},
      {"LessOrEqual", folded<Operation::kLessOrEqual>},
      {"Greater", swapped<Operation::kLess>},
      {"GreaterOrEqual", swapped<Operation::kLessOrEqual>},
      {"And", folded<Operation::kMin>},
      {"Or", folded<Operation::kMax>},
      {"Xor", folded<Operation::kXor>},
      {"Not", unary<Operation::kNot>},
      {"Where", where},
      {"Neg", unary<Operation::kNegate>},
      {"Abs", unary<Operation::kAbs>},
      {"Sqrt", unary<Operation::kSqrt>},
      {"Reciprocal", unary<Operation::kReciprocal>},
      {"Exp", unary<Operation::kExp>},
      {"Log", unary<Operation::kLog>},
      {"Erf", unary<Operation::kErf>},
      {"Sin", unary<Operation::kSin>},
      {"Cos", unary<Operation::kCos>},
      {"Floor", unary<Operation::kFloor>},
      {"Ceil", unary<Operation::kCeil>},
      {"IsNaN", unary<Operation::kIsNan>},
      {"Cast", unary<Operation::kFirst>},
      {"CastLike", unary<Operation::kFirst>},
      {"BatchNormalization", batch_normalization},
      {ConvertForm::kName, unary<Operation::kFirst>},
      {ActivationForm::kName, activation_form},
      {ChannelAffineForm::kName, channel_affine},
  });
}

}  // namespace cuelight::cuda
