#include "cuelight/runtime/ops/transformer/attention.h"

#include "cuelight/devices/cuda/steps/products.h"
#include "cuelight/runtime/ops/common.h"

namespace cuelight::cuda {
namespace {

Status attention_form(StepBuilder& step) {
  enum Input : size_t { kQueries, kKeys, kValues, kMask, kZero };
  const cpu::Binding& binding = step.binding;
  const auto& form = binding.form<AttentionForm>();
  const auto view = [&](size_t input, const Shape& permutation) {
    return View{step.in(input), DType::kFloat32,
                permuted(strides_of(binding.input(input).shape), permutation)};
  };
  const Shape queries = permuted(binding.input(kQueries).shape, form.query);
  const Shape batch(queries.begin(), queries.end() - 2);
  const int64_t rows = queries[batch.size()];
  const int64_t keys = binding.input(kKeys).shape[form.key.back()];
  const Shape shape = with_matrix(batch, rows, keys);
  const View scores = step.dense_scratch(shape, DType::kFloat32);
  CUELIGHT_TRY(multiply(
      step, {batch, rows, queries.back(), keys, scores, view(kQueries, form.query), view(kKeys, form.key)}));

  Softmax softmax{.outer = element_count(batch) * rows,
                  .length = keys,
                  .scale = form.scale,
                  .zeroes_nan = binding.has_input(kZero)};
  if (binding.has_input(kMask)) {
    const Shape strides = broadcast_strides(binding.input(kMask).shape, shape);
    CUELIGHT_ASSIGN(softmax.mask_rows, walk_of<1>(with_matrix(batch, rows, 1), {strides}));
    softmax.mask_step = strides.back();
  }
  step.launch(softmax, {scores.place, scores.place, step.in(kMask)});

  const Shape stored = strides_of(binding.output(0).shape);
  View y{step.out(0), DType::kFloat32, Shape(stored.size())};
  for (size_t axis = 0; axis < stored.size(); ++axis) y.strides[form.output[axis]] = stored[axis];
  return multiply(step, {batch, rows, keys, binding.input(kValues).shape[form.value.back()], y, scores,
                         view(kValues, form.value)});
}

Shape shape_of(const Heads& heads) { return {heads.batch, heads.heads, heads.length, heads.size}; }

View view_of(Place place, const Heads& heads) {
  return {place, DType::kFloat32, {heads.batch_stride, heads.head_stride, heads.row_stride, 1}};
}

// The keys or the values, after their past. The output with the input's number shows them.
Result<View> with_past(StepBuilder& step, size_t input, const Heads& past, const Heads& added) {
  const View own = view_of(step.in(input), added);
  if (past.length == 0 && !step.out(input)) return own;
  const Shape shape = {added.batch, added.heads, past.length + added.length, added.size};
  View all = step.out(input) ? View{step.out(input), DType::kFloat32, strides_of(shape)}
                             : step.dense_scratch(shape, DType::kFloat32);
  const Place before = step.in(input + AttentionNode::kPastKeys - AttentionNode::kKeys);
  CUELIGHT_TRY(step.move(shape_of(past), all, view_of(before, past)));
  const int64_t inset = past.length * added.size * int64_t{sizeof(float)};
  CUELIGHT_TRY(step.move(shape_of(added), {all.place + inset, all.dtype, all.strides}, own));
  return all;
}

Status check_attention(const cpu::Binding& binding, const AttentionNode& node) {
  using enum AttentionNode::Input;
  if (binding.input(kQueries).dtype != DType::kFloat32 ||
      (binding.has_input(kMask) && !is_computable(binding.input(kMask).dtype)))
    return unsupported("it does not compute in float32");
  if (binding.has_input(kKeyCounts) || binding.has_output(AttentionNode::kScores))
    return unsupported("it counts its keys, or shows its scores");
  if (binding.input(kQueries).size() == 0 || binding.input(kValues).size() == 0 || node.masked_keys == 0)
    return unsupported("an operand is empty");
  const Heads& q = node.queries;
  if (!check_limits({DType::kFloat32, {q.batch, q.heads, q.length, node.masked_keys}}))
    return unsupported("it has too many scores");
  return {};
}

Status weigh_scores(StepBuilder& step, const AttentionNode& node, Place scores) {
  const Heads& q = node.queries;
  WeighScores kernel{.count = q.batch * q.heads * q.length,
                     .queries = q.length,
                     .keys = node.masked_keys,
                     .first_visible = node.is_causal ? node.past_keys.length + 1 : node.masked_keys,
                     .scale = static_cast<float>(node.scale),
                     .softcap = node.softcap};
  if (step.in(AttentionNode::kMask)) {
    kernel.mask_type = step.binding.input(AttentionNode::kMask).dtype;
    kernel.mask_step = node.mask_strides.back();
    CUELIGHT_ASSIGN(kernel.mask_rows, walk_of<1>({q.batch, q.heads, q.length}, {node.mask_strides}));
  }
  step.launch(kernel, {scores, step.in(AttentionNode::kMask)});
  return {};
}

// The heads of queries that share their keys are one tall matrix, so that the keys are not copied for each.
Status attention_operator(StepBuilder& step) {
  using enum AttentionNode::Input;
  CUELIGHT_ASSIGN(const AttentionNode node, attention_node(step.binding));
  CUELIGHT_TRY(check_attention(step.binding, node));
  CUELIGHT_ASSIGN(View keys, with_past(step, kKeys, node.past_keys, node.keys));
  CUELIGHT_ASSIGN(const View values, with_past(step, kValues, node.past_values, node.values));
  std::swap(keys.strides[2], keys.strides[3]);

  const Heads& q = node.queries;
  const Heads y = heads_in(step.binding.output(0).shape, q.heads);
  const int64_t group = q.heads / node.keys.heads;
  const bool is_interleaved = group > 1 && step.binding.input(kQueries).rank() == 3;
  View queries = view_of(step.in(kQueries), q), results = view_of(step.out(0), y);
  if (is_interleaved) {
    results = step.dense_scratch(shape_of(y), DType::kFloat32);
    queries = step.dense_scratch(shape_of(q), DType::kFloat32);
    CUELIGHT_TRY(step.move(shape_of(q), queries, view_of(step.in(kQueries), q)));
  }
  const auto tall = [&](View view) {
    view.strides[1] *= group;
    return view;
  };
  const Shape batch = {q.batch, node.keys.heads};
  const int64_t rows = group * q.length;
  const View scores = step.dense_scratch(with_matrix(batch, rows, node.masked_keys), DType::kFloat32);
  CUELIGHT_TRY(multiply(step, {batch, rows, q.size, node.masked_keys, scores, tall(queries), keys}));
  CUELIGHT_TRY(weigh_scores(step, node, scores.place));
  CUELIGHT_TRY(multiply(step, {batch, rows, node.masked_keys, y.size, tall(results), scores, values}));
  return is_interleaved ? step.move(shape_of(y), view_of(step.out(0), y), results) : Status();
}

}  // namespace

void add_attention_steps(StepFunctions& steps) {
  steps["Attention"] = attention_operator;
  steps[AttentionForm::kName] = attention_form;
}

}  // namespace cuelight::cuda
