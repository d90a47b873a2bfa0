#include "cuelight/runtime/ops/movement/transpose.h"

#include "cuelight/devices/cuda/steps/step_builder.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/movement/slice_concat_pad.h"

namespace cuelight::cuda {
namespace {

int64_t element_bytes(const StepBuilder& step) {
  return static_cast<int64_t>(size_of(step.binding.output(0).dtype));
}

// Writes all of the output, which is dense in `shape`.
Status fill_output(StepBuilder& step, const Shape& shape, Place from, Shape strides) {
  const DType dtype = step.binding.output(0).dtype;
  return step.move(shape, {step.out(0), dtype, strides_of(shape)}, {from, dtype, std::move(strides)});
}

Status transposed(StepBuilder& step, const Shape& input, const Shape& permutation) {
  return fill_output(step, permuted(input, permutation), step.in(0),
                     permuted(strides_of(input), permutation));
}

Status copy(StepBuilder& step) { return transposed(step, {step.binding.output(0).size()}, {0}); }

Status transpose(StepBuilder& step) {
  return transposed(step, step.binding.input(0).shape, transpose_permutation(step.binding));
}

Status shuffle_blocks(StepBuilder& step) {
  CUELIGHT_ASSIGN(const BlockShuffle shuffle, block_shuffle(step.binding));
  return transposed(step, shuffle.input, shuffle.permutation);
}

Status relayout(StepBuilder& step) {
  const TensorType& map = step.binding.output(0);
  Shape stored = {map.shape[0], map.shape[1], map.size() / map.shape[0] / map.shape[1]};
  if (step.binding.layout() == Layout::kPlain) std::swap(stored[1], stored[2]);
  return transposed(step, stored, {0, 2, 1});
}

Status shuffle_channels(StepBuilder& step) {
  const TensorType& map = step.binding.output(0);
  const int64_t groups = step.binding.form<ChannelShuffleForm>().groups;
  const int64_t inner = step.binding.layout() == Layout::kPlain ? size_between(map.shape, 2, map.rank()) : 1;
  return transposed(step, {map.size() / map.shape[1] / inner, groups, map.shape[1] / groups, inner},
                    {0, 2, 1, 3});
}

Status expand(StepBuilder& step) {
  return fill_output(step, step.binding.output(0).shape, step.in(0), step.broadcast(0).strides);
}

Status tile(StepBuilder& step) {
  const Shape& input = step.binding.input(0).shape;
  const Shape own = strides_of(input);
  Shape shape, strides;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    shape.insert(shape.end(), {step.binding.output(0).shape[axis] / input[axis], input[axis]});
    strides.insert(strides.end(), {0, own[axis]});
  }
  return fill_output(step, shape, step.in(0), strides);
}

Status slice(StepBuilder& step) {
  CUELIGHT_ASSIGN(const std::vector<SlicedAxis> axes, sliced_axes(step.binding));
  Shape strides = strides_of(step.binding.input(0).shape);
  int64_t start = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    start += axes[axis].start * strides[axis];
    strides[axis] *= axes[axis].step;
  }
  return fill_output(step, step.binding.output(0).shape, step.in(0) + start * element_bytes(step), strides);
}

// Concat, or else Split.
template <bool kJoins>
Status move_parts(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  const TensorType& whole = kJoins ? binding.output(0) : binding.input(0);
  CUELIGHT_ASSIGN(int64_t axis, normalize_axis(binding.attributes().integer("axis", 0), whole.rank()));
  axis = storage_axis(axis, binding.layout(), whole.rank());
  View within{kJoins ? step.out(0) : step.in(0), whole.dtype, strides_of(step.stored(whole.shape))};
  for (size_t part = 0; part < (kJoins ? binding.input_count() : binding.output_count()); ++part) {
    const TensorType& type = kJoins ? binding.input(part) : binding.output(part);
    if (type.size() == 0) continue;
    const Shape shape = step.stored(type.shape);
    const View apart{kJoins ? step.in(part) : step.out(part), whole.dtype, strides_of(shape)};
    CUELIGHT_TRY(step.move(shape, kJoins ? within : apart, kJoins ? apart : within));
    within.place = within.place + shape[axis] * within.strides[axis] * element_bytes(step);
  }
  return {};
}

Status fill_with(StepBuilder& step, Place element) {
  return fill_output(step, {step.binding.output(0).size()}, element, {0});
}

Status constant_of_shape(StepBuilder& step) {
  uint64_t bits = 0;
  if (const auto* given = step.binding.attributes().find<Tensor>("value"))
    std::memcpy(&bits, given->data(), size_of(given->dtype()));
  CUELIGHT_ASSIGN(const Place element, step.constant(bits));
  return fill_with(step, element);
}

Status pad(StepBuilder& step) {
  const cpu::Binding& binding = step.binding;
  CUELIGHT_ASSIGN(const PadPlan plan, pad_plan(binding));
  if (plan.mode != PadMode::kConstant || binding.attributes().real("value", 0) != 0)
    return unsupported("it pads with its input's elements, or by an attribute");
  CUELIGHT_ASSIGN(const Place element, binding.has_input(2) ? step.in(2) : step.constant(0));
  CUELIGHT_TRY(fill_with(step, element));
  View to{step.out(0), binding.output(0).dtype, strides_of(binding.output(0).shape)};
  View from{step.in(0), to.dtype, strides_of(binding.input(0).shape)};
  Shape kept(plan.axes.size());
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if ((kept[axis] = plan.axes[axis].kept) == 0) return {};
    to.place = to.place + plan.axes[axis].before * to.strides[axis] * element_bytes(step);
    from.place = from.place + plan.axes[axis].cropped * from.strides[axis] * element_bytes(step);
  }
  return step.move(kept, to, from);
}

// Over `shape`, which is the output's or groups its axes, the data and the indices have these strides.
Status pick(StepBuilder& step, int64_t first_axis, int64_t count, const Shape& shape, const Shape& of_data,
            const Shape& of_indices) {
  const cpu::Binding& binding = step.binding;
  if (count > kMostAxes) return unsupported("it picks along more than {} axes", kMostAxes);
  IndexedAxes axes{binding.input(1).dtype, static_cast<int>(first_axis), static_cast<int>(count)};
  std::copy_n(binding.input(0).shape.begin() + first_axis, count, axes.sizes);
  std::copy_n(strides_of(binding.input(0).shape).begin() + first_axis, count, axes.strides);
  CUELIGHT_ASSIGN(const Walk<2> walk, walk_of<2>(shape, {of_data, of_indices}));
  step.launch(CheckIndices{step.step, binding.input(1).size(), axes},
              {Place{Place::Kind::kFindings}, step.in(1)});
  step.launch(Pick{static_cast<int>(element_bytes(step)), walk, axes}, {step.out(0), step.in(0), step.in(1)});
  return {};
}

Status gather(StepBuilder& step) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(step.binding, 0));
  const TensorType& data = step.binding.input(0);
  const int64_t inner = size_between(data.shape, axis + 1, data.rank());
  return pick(step, axis, 1, {size_between(data.shape, 0, axis), step.binding.input(1).size(), inner},
              {data.shape[axis] * inner, 0, 1}, {0, 1, 0});
}

Status gather_elements(StepBuilder& step) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(step.binding, 0));
  const Shape& shape = step.binding.output(0).shape;
  Shape strides = strides_of(step.binding.input(0).shape);
  strides[axis] = 0;
  return pick(step, axis, 1, shape, strides, strides_of(shape));
}

Status gather_nd(StepBuilder& step) {
  const TensorType& data = step.binding.input(0);
  const TensorType& indices = step.binding.input(1);
  const int64_t first = step.binding.attributes().integer("batch_dims", 0);
  const int64_t count = indices.shape.back();
  const int64_t picks = size_between(indices.shape, first, indices.rank() - 1);
  return pick(
      step, first, count,
      {size_between(data.shape, 0, first), picks, size_between(data.shape, first + count, data.rank())},
      {size_between(data.shape, first, data.rank()), 0, 1}, {picks * count, count, 0});
}

}  // namespace

void add_movement_steps(StepFunctions& steps) {
  steps.insert({
      {"Transpose", transpose},
      {"DepthToSpace", shuffle_blocks},
      {"SpaceToDepth", shuffle_blocks},
      {"Expand", expand},
      {"Tile", tile},
      {"Slice", slice},
      {"Concat", move_parts<true>},
      {"Split", move_parts<false>},
      {"ConstantOfShape", constant_of_shape},
      {"Pad", pad},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {CopyForm::kName, copy},
      {RelayoutForm::kName, relayout},
      {ChannelShuffleForm::kName, shuffle_channels},
  });
}

}  // namespace cuelight::cuda
