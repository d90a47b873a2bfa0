#include "cuelight/runtime/ops/transformer/attention.h"

#include "cuelight/devices/cuda/steps/products.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cuda {
namespace {

// All the scores would grow with the square of a sequence.
constexpr int64_t kMostScoresAtOnce = int64_t{16} << 20;
constexpr int64_t kAlignedRows = 16;  // So many rows of floats end at a multiple of 64 bytes.

// results = weights(queries keys) values, for each matrix of a batch.
struct AttentionProduct {
  Shape batch;
  int64_t rows = 0, depth = 0, key_count = 0, width = 0;
  View queries, keys, values, results;
};

View from_row(View view, int64_t row) {
  view.place = view.place + row * view.strides[view.strides.size() - 2] * int64_t{sizeof(float)};
  return view;
}

// `weigh` has all but the rows that it takes.
Status attend(StepBuilder& step, AttentionProduct all, WeighScores weigh, Place mask) {
  weigh.matrices = element_count(all.batch);
  weigh.height = all.rows;
  weigh.keys = all.key_count;
  const int64_t fitting = kMostScoresAtOnce / weigh.matrices / all.key_count;
  const int64_t block = std::min(all.rows, std::max(fitting - fitting % kAlignedRows, kAlignedRows));
  const Place scores =
      step.dense_scratch(with_matrix(all.batch, block, all.key_count), DType::kFloat32).place;
  CUELIGHT_TRY(as_factor(step, with_matrix(all.batch, all.depth, all.key_count), all.keys));
  CUELIGHT_TRY(as_factor(step, with_matrix(all.batch, all.key_count, all.width), all.values));
  for (int64_t first = 0; first < all.rows; first += block) {
    const int64_t rows = std::min(block, all.rows - first);
    const View weights{scores, DType::kFloat32, strides_of(with_matrix(all.batch, rows, all.key_count))};
    CUELIGHT_TRY(multiply(step, {.batch = all.batch,
                                 .rows = rows,
                                 .depth = all.depth,
                                 .columns = all.key_count,
                                 .y = weights,
                                 .a = from_row(all.queries, first),
                                 .b = all.keys}));
    weigh.first = first;
    weigh.block = rows;
    step.launch(weigh, {scores, mask});
    CUELIGHT_TRY(multiply(step, {.batch = all.batch,
                                 .rows = rows,
                                 .depth = all.key_count,
                                 .columns = all.width,
                                 .y = from_row(all.results, first),
                                 .a = weights,
                                 .b = all.values}));
  }
  return {};
}

Status attention_form(StepBuilder& step) {
  enum Input : size_t { kQueries, kKeys, kValues, kMask, kZero };
  const cpu::Binding& binding = step.binding;
  const auto& form = binding.form<AttentionForm>();
  const auto view = [&](size_t input, const Shape& permutation) {
    return View{step.in(input), DType::kFloat32,
                permuted(strides_of(binding.input(input).shape), permutation)};
  };
  const Shape queries = permuted(binding.input(kQueries).shape, form.query);
  const Shape stored = strides_of(binding.output(0).shape);
  AttentionProduct all{.batch = {queries.begin(), queries.end() - 2},
                       .rows = queries[queries.size() - 2],
                       .depth = queries.back(),
                       .key_count = binding.input(kKeys).shape[form.key.back()],
                       .width = binding.input(kValues).shape[form.value.back()],
                       .queries = view(kQueries, form.query),
                       .keys = view(kKeys, form.key),
                       .values = view(kValues, form.value),
                       .results = {step.out(0), DType::kFloat32, Shape(stored.size())}};
  for (size_t axis = 0; axis < stored.size(); ++axis) all.results.strides[form.output[axis]] = stored[axis];

  const Shape mask = broadcast_strides(binding.has_input(kMask) ? binding.input(kMask).shape : Shape(),
                                       with_matrix(all.batch, all.rows, all.key_count));
  WeighScores weigh{.queries = all.rows,
                    .first_visible = all.key_count,
                    .scale = form.scale,
                    .zeroes_nan = binding.has_input(kZero),
                    .mask_step = mask.back()};
  CUELIGHT_ASSIGN(weigh.mask_rows, walk_of<1>(with_matrix(all.batch, all.rows, 1), {mask}));
  return attend(step, std::move(all), weigh, step.in(kMask));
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
  return {};
}

Result<WeighScores> weighing_of(const cpu::Binding& binding, const AttentionNode& node) {
  const Heads& q = node.queries;
  WeighScores kernel{.queries = q.length,
                     .first_visible = node.is_causal ? node.past_keys.length + 1 : node.masked_keys,
                     .scale = static_cast<float>(node.scale),
                     .softcap = node.softcap};
  if (binding.has_input(AttentionNode::kMask)) {
    kernel.mask_type = binding.input(AttentionNode::kMask).dtype;
    kernel.mask_step = node.mask_strides.back();
    CUELIGHT_ASSIGN(kernel.mask_rows, walk_of<1>({q.batch, q.heads, q.length}, {node.mask_strides}));
  }
  return kernel;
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
  CUELIGHT_ASSIGN(const WeighScores weigh, weighing_of(step.binding, node));
  const AttentionProduct all{.batch = {q.batch, node.keys.heads},
                             .rows = group * q.length,
                             .depth = q.size,
                             .key_count = node.masked_keys,
                             .width = y.size,
                             .queries = tall(queries),
                             .keys = keys,
                             .values = values,
                             .results = tall(results)};
  CUELIGHT_TRY(attend(step, all, weigh, step.in(kMask)));
  return is_interleaved ? step.move(shape_of(y), view_of(step.out(0), y), results) : Status();
}

}  // namespace

void add_attention_steps(StepFunctions& steps) {
  steps["Attention"] = attention_operator;
  steps[AttentionForm::kName] = attention_form;
}

}  // namespace cuelight::cuda
