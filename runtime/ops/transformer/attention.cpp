#include "cuelight/runtime/ops/transformer/attention.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

constexpr int kAttentionPads = 24;  // The opset that brought short masks and nonpad_kv_seqlen.

bool is_layer_attention(const NodeFacts& node) { return node.node().op == kLayerAttention; }

Status read_packed_heads(const NodeFacts& node, const Shape& widths, AttentionNode& attention) {
  using enum AttentionNode::Input;
  CUELIGHT_TRY(expect_input_rank(node, kQueries, "Q", 3));
  const Shape& shape = node.input(kQueries).shape;
  CUELIGHT_TRY(expect_input_shape(node, kKeys, "K", shape));
  CUELIGHT_TRY(expect_input_shape(node, kValues, "V", shape));
  CUELIGHT_ASSIGN(const int64_t heads, integer_attribute(node, "q_num_heads", 0, 1, shape[2]));
  const auto fits = [&](int64_t width) { return width > 0 && width <= shape[2] && width % heads == 0; };
  if (widths.size() != 3 || !std::ranges::all_of(widths, fits) ||
      widths[0] + widths[1] + widths[2] != shape[2]) {
    return invalid("{} columns cannot be cut into {} for {} heads", shape[2], to_string(widths), heads);
  }
  const bool has_cache = node.has_input(kPastKeys) || node.has_output(AttentionNode::kPresentKeys);
  if (node.has_output(AttentionNode::kPresentValues) || (has_cache && widths[1] != widths[2]))
    return invalid("keys and values must share one past and one present, and have one size there");
  attention.queries = heads_in_columns(shape, 0, widths[0], heads);
  attention.keys = heads_in_columns(shape, widths[0], widths[1], heads);
  attention.values = heads_in_columns(shape, widths[0] + widths[1], widths[2], heads);
  attention.is_packed = true;
  return {};
}

Status read_heads(const NodeFacts& node, AttentionNode& attention) {
  using enum AttentionNode::Input;
  if (const auto* widths = node.attributes().find<Shape>("packed_widths"))
    return read_packed_heads(node, *widths, attention);
  CUELIGHT_ASSIGN(attention.queries, heads_of(node, kQueries, "q_num_heads"));
  if (!is_layer_attention(node)) {
    CUELIGHT_TRY(expect_input_rank(node, kKeys, "K", node.input(kQueries).rank()));
    CUELIGHT_TRY(expect_input_rank(node, kValues, "V", node.input(kQueries).rank()));
  }
  CUELIGHT_ASSIGN(attention.keys, heads_of(node, kKeys, "kv_num_heads"));
  CUELIGHT_ASSIGN(attention.values, heads_of(node, kValues, "kv_num_heads"));
  return {};
}

Status read_packed_past(const NodeFacts& node, AttentionNode& attention) {
  using enum AttentionNode::Input;
  CUELIGHT_TRY(expect_input_rank(node, kPastKeys, "past", 5));
  const Heads& keys = attention.keys;
  const Shape shape{2, keys.batch, keys.heads, node.input(kPastKeys).shape[3], keys.size};
  for (const size_t input : {kPastKeys, kPastValues})
    CUELIGHT_TRY(expect_input_shape(node, input, "past", shape));
  attention.past_keys = attention.past_values = heads_in({shape.begin() + 1, shape.end()}, 0);
  attention.past_values.start = element_count(shape) / 2;
  return {};
}

Status read_past(const NodeFacts& node, AttentionNode& attention) {
  using enum AttentionNode::Input;
  if (node.has_input(kPastKeys) != node.has_input(kPastValues))
    return invalid("past_key and past_value must be given together");
  if (!node.has_input(kPastKeys)) return {};
  if (node.has_input(kKeyCounts) || node.has_input(kSpans))
    return invalid("nonpad_kv_seqlen cannot be given together with a past");
  if (attention.is_packed) return read_packed_past(node, attention);
  CUELIGHT_TRY(expect_input_rank(node, kPastKeys, "past_key", 4));
  const Heads& keys = attention.keys;
  Shape shape{keys.batch, keys.heads, node.input(kPastKeys).shape[2], keys.size};
  CUELIGHT_TRY(expect_input_shape(node, kPastKeys, "past_key", shape));
  attention.past_keys = heads_in(shape, 0);
  shape[3] = attention.values.size;
  CUELIGHT_TRY(expect_input_shape(node, kPastValues, "past_value", shape));
  attention.past_values = heads_in(shape, 0);
  return {};
}

Status read_mask(const NodeFacts& node, AttentionNode& attention) {
  attention.masked_keys = attention.all_keys();
  if (!node.has_input(AttentionNode::kMask)) return {};
  const Shape& mask = node.input(AttentionNode::kMask).shape;
  if ((node.opset() >= kAttentionPads || is_layer_attention(node)) && !mask.empty())
    attention.masked_keys = std::min(attention.masked_keys, mask.back());
  const Heads& queries = attention.queries;
  Shape scores{queries.batch, queries.heads, queries.length, attention.masked_keys};
  if (!broadcasts_to(mask, scores)) {
    scores.back() = attention.all_keys();
    return invalid("the mask has shape {}, which does not broadcast to {}", to_string(mask),
                   to_string(scores));
  }
  attention.mask_strides = element_count(mask) > 0 ? broadcast_strides(mask, scores) : Shape(scores.size());
  return {};
}

Status check_attention_types(const NodeFacts& node) {
  using enum AttentionNode::Input;
  CUELIGHT_TRY(expect_each_real(node, {kQueries, kValues}));
  CUELIGHT_TRY(expect_reals_like_first(node, {kKeys, kPastKeys, kSinks}));
  CUELIGHT_TRY(expect_same_dtype(node, kPastValues, kValues));
  if (node.input(kValues).dtype != node.input(kQueries).dtype)
    return unsupported("queries and values must both be float64, or neither");
  if (node.has_input(kMask) && node.input(kMask).dtype != DType::kBool)
    CUELIGHT_TRY(expect_number(node.input(kMask).dtype));
  CUELIGHT_TRY(expect_input_dtype(node, kKeyCounts, "nonpad_kv_seqlen", {DType::kInt64}));
  CUELIGHT_TRY(expect_input_dtype(node, kSpans, "the spans", {DType::kInt64}));
  CUELIGHT_TRY(precision_attribute(node, "softmax_precision"));
  return {};
}

Result<Types> infer_attention(const NodeFacts& node) {
  CUELIGHT_TRY(check_attention_types(node));
  CUELIGHT_ASSIGN(const AttentionNode attention, attention_node(node));
  const Heads& q = attention.queries;
  const Heads& v = attention.values;
  const DType dtype = node.input(0).dtype;
  Types types{{dtype, {q.batch, q.heads, q.length, v.size}},
              {dtype, {q.batch, v.heads, attention.all_keys(), q.size}},
              {dtype, {q.batch, v.heads, attention.all_keys(), v.size}},
              {dtype, {q.batch, q.heads, q.length, attention.all_keys()}}};
  CUELIGHT_TRY(check_limits(types[0]));
  if (node.input(0).rank() == 3) types[0].shape = {q.batch, q.length, q.heads * v.size};
  if (attention.is_packed) types[1].shape.insert(types[1].shape.begin(), 2);
  return types;
}

double attention_multiply_adds(const NodeFacts& node, const TensorType&) {
  const AttentionNode attention = *attention_node(node);
  const Heads& q = attention.queries;
  return static_cast<double>(q.batch * q.heads * q.length) * static_cast<double>(attention.all_keys()) *
         static_cast<double>(q.size + attention.values.size);
}

}  // namespace

Result<AttentionNode> attention_node(const NodeFacts& node) {
  using enum AttentionNode::Input;
  AttentionNode attention;
  CUELIGHT_TRY(read_heads(node, attention));
  CUELIGHT_TRY(expect_groups(attention.queries, attention.keys, attention.values));
  CUELIGHT_TRY(read_past(node, attention));
  CUELIGHT_TRY(read_mask(node, attention));
  if (node.has_input(kKeyCounts) && node.opset() < kAttentionPads)
    return invalid("nonpad_kv_seqlen needs opset {} or later", kAttentionPads);
  CUELIGHT_TRY(expect_input_shape(node, kKeyCounts, "nonpad_kv_seqlen", {attention.queries.batch}));
  CUELIGHT_TRY(expect_input_shape(node, kSpans, "the spans", {attention.queries.batch, KeySpan::kColumns}));
  CUELIGHT_TRY(expect_input_shape(node, kSinks, "head_sink", {attention.queries.heads}));
  CUELIGHT_ASSIGN(attention.window, integer_attribute(node, "window", INT64_MAX, 0));

  const Attributes& attributes = node.attributes();
  CUELIGHT_ASSIGN(const int64_t mode, integer_attribute(node, "qk_matmul_output_mode", 0, 0, 3));
  attention.scores_stage = static_cast<AttentionNode::Stage>(mode);
  const float* scale = attributes.find<float>("scale");
  attention.scale = scale ? *scale : 1 / std::sqrt(std::max<int64_t>(attention.queries.size, 1));
  attention.softcap = attributes.real("softcap", 0);
  attention.is_causal = attributes.integer("is_causal", 0) != 0;
  return attention;
}

void add_attention_rules(Rules& rules) {
  rules.push_back({.name = "Attention",
                   .since = 23,
                   .inputs = {3, 7},
                   .outputs = {1, 4},
                   .attributes = {{"is_causal", kInt},
                                  {"kv_num_heads", kInt},
                                  {"q_num_heads", kInt},
                                  {"qk_matmul_output_mode", kInt},
                                  {"scale", kFloat},
                                  {"softcap", kFloat},
                                  {"softmax_precision", kInt}},
                   .infer = infer_attention,
                   .multiply_adds = attention_multiply_adds});
  OpRule layer = rules.back();
  layer.name = kLayerAttention;
  layer.since = 1;
  layer.inputs.max = AttentionNode::kSinks + 1;
  layer.attributes.insert(layer.attributes.end(), {{"packed_widths", kInts}, {"window", kInt}});
  rules.push_back(std::move(layer));
}

}  // namespace cuelight
