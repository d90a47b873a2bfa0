#include "cuelight/devices/cuda/steps/step_builder.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/normalization/softmax_layer_norm.h"
#include "cuelight/runtime/ops/reduction/reduce.h"

namespace cuelight::cuda {
namespace {

Status reduce_over(StepBuilder& step, Reduce::Kind kind, const Shape& shape, const AxisSet& axes) {
  CUELIGHT_TRY(expect_floats(step.binding));
  Shape kept = shape, reduced = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) (axes[axis] ? kept : reduced)[axis] = 1;
  Reduce kernel{kind, step.binding.input(0).dtype};
  CUELIGHT_ASSIGN(kernel.kept, walk_of<1>(kept, {strides_of(shape)}));
  CUELIGHT_ASSIGN(kernel.reduced, walk_of<1>(reduced, {strides_of(shape)}));
  step.launch(kernel, {step.out(0), step.in(0)});
  return {};
}

template <Reduce::Kind kKind>
Status reduce(StepBuilder& step) {
  CUELIGHT_ASSIGN(const AxisSet axes, reduced_axes(step.binding));
  return reduce_over(step, kKind, step.binding.input(0).shape, axes);
}

template <Reduce::Kind kKind>
Status global_pool(StepBuilder& step) {
  const TensorType& map = step.binding.input(0);
  return reduce_over(step, kKind, {map.shape[0], size_between(map.shape, 2, map.rank()), map.shape[1]},
                     AxisSet().set(1));
}

Status softmax(StepBuilder& step) {
  CUELIGHT_TRY(expect_floats(step.binding));
  CUELIGHT_ASSIGN(const SoftmaxAxes axes, softmax_axes(step.binding));
  const TensorType& x = step.binding.input(0);
  step.launch(Softmax{.dtype = x.dtype,
                      .outer = size_between(x.shape, 0, axes.first),
                      .length = size_between(x.shape, axes.first, axes.end),
                      .inner = size_between(x.shape, axes.end, x.rank()),
                      .logarithm = step.binding.node().op == "LogSoftmax"},
              {step.out(0), step.in(0)});
  return {};
}

Status normalize(StepBuilder& step, const LayerNormForm& form, bool centres) {
  const TensorType& x = step.binding.input(0);
  step.launch(Normalize{x.dtype, size_between(x.shape, 0, form.axis),
                        size_between(x.shape, form.axis, x.rank()), form.epsilon, centres},
              {step.out(0), step.in(0), step.in(1), step.in(2), step.out(1), step.out(2)});
  return {};
}

Status layer_norm_operator(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  CUELIGHT_TRY(expect_floats(binding));
  CUELIGHT_ASSIGN(const LayerNormForm form, layer_norm_attributes(binding));
  const Shape& shape = binding.input(0).shape;
  const Shape of_a_row = broadcast_strides({shape.begin() + form.axis, shape.end()}, shape);
  for (const size_t input : {1, 2}) {
    if (binding.has_input(input) && broadcast_strides(binding.input(input).shape, shape) != of_a_row)
      return unsupported("its scale or bias is not one row");
  }
  return normalize(step, form, binding.node().op != "RMSNormalization");
}

Status layer_norm_form(StepBuilder& step) {
  return normalize(step, step.binding.form<LayerNormForm>(), true);
}

}  // namespace

void add_row_steps(StepFunctions& steps) {
  using Kind = Reduce::Kind;
  steps.insert({
      {"ReduceSum", reduce<Kind::kSum>},
      {"ReduceMean", reduce<Kind::kMean>},
      {"ReduceMax", reduce<Kind::kMax>},
      {"ReduceMin", reduce<Kind::kMin>},
      {"ReduceL1", reduce<Kind::kL1>},
      {"ReduceL2", reduce<Kind::kL2>},
      {"ReduceSumSquare", reduce<Kind::kSumSquare>},
      {"GlobalAveragePool", global_pool<Kind::kMean>},
      {"GlobalMaxPool", global_pool<Kind::kMax>},
      {"Softmax", softmax},
      {"LogSoftmax", softmax},
      {"LayerNormalization", layer_norm_operator},
      {"RMSNormalization", layer_norm_operator},
      {LayerNormForm::kName, layer_norm_form},
  });
}

}  // namespace cuelight::cuda
