#include "cuelight/runtime/ops/transformer/linear_attention.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Status check_update_rule(const NodeFacts& node) {
  CUELIGHT_TRY(exact_choice(node, "update_rule", {"gated_delta", "gated", "delta", "linear"}));
  const std::string rule = node.attributes().text("update_rule", "gated_delta");
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  if (decays != node.has_input(LinearAttentionNode::kDecay))
    return invalid("update_rule '{}' {} decay", rule, decays ? "needs a" : "takes no");
  if (corrects != node.has_input(LinearAttentionNode::kBeta))
    return invalid("update_rule '{}' {} beta", rule, corrects ? "needs a" : "takes no");
  return {};
}

// An input with one number for each token and head of the keys, or else `other` numbers for each token.
Result<Shape> gate_shape(const NodeFacts& node, size_t input, std::string_view name, const Heads& keys,
                         int64_t other) {
  const Shape& shape = node.input(input).shape;
  const Shape per_head{keys.batch, keys.length, keys.heads};
  const Shape otherwise{keys.batch, keys.length, other};
  if (shape == per_head || shape == otherwise) return shape;
  return invalid("{} has shape {}, and must have {} or {}", name, to_string(shape), to_string(per_head),
                 to_string(otherwise));
}

Result<Types> infer_linear_attention(const NodeFacts& node) {
  using enum LinearAttentionNode::Input;
  CUELIGHT_TRY(expect_each_real(node, {kPastState}));
  CUELIGHT_TRY(expect_reals_like_first(node, {kKeys, kValues, kPastState, kDecay, kBeta}));
  if (node.input(0).dtype == DType::kFloat64) return invalid("ONNX does not define it for float64");
  CUELIGHT_ASSIGN(const LinearAttentionNode attention, linear_attention_node(node));
  const Heads& q = attention.queries;
  const Heads& v = attention.values;
  CUELIGHT_TRY(check_limits({DType::kFloat32, {q.heads, v.size}}));
  const Shape state{q.batch, v.heads, q.size, v.size};
  CUELIGHT_TRY(expect_input_shape(node, kPastState, "past_state", state));
  return Types{{DType::kFloat32, {q.batch, q.length, q.heads * v.size}}, {DType::kFloat32, state}};
}

double linear_attention_multiply_adds(const NodeFacts& node, const TensorType& output) {
  constexpr double kPassesOverState = 3;
  return kPassesOverState * static_cast<double>(output.size()) *
         static_cast<double>(linear_attention_node(node)->keys.size);
}

}  // namespace

Result<LinearAttentionNode> linear_attention_node(const NodeFacts& node) {
  using enum LinearAttentionNode::Input;
  CUELIGHT_TRY(check_update_rule(node));
  CUELIGHT_TRY(expect_input_rank(node, kQueries, "query", 3));
  CUELIGHT_TRY(expect_input_rank(node, kKeys, "key", 3));
  CUELIGHT_TRY(expect_input_rank(node, kValues, "value", 3));
  LinearAttentionNode attention;
  CUELIGHT_ASSIGN(attention.queries, heads_of(node, kQueries, "q_num_heads"));
  CUELIGHT_ASSIGN(attention.keys, heads_of(node, kKeys, "kv_num_heads"));
  CUELIGHT_ASSIGN(attention.values, heads_of(node, kValues, "kv_num_heads"));
  const Heads& keys = attention.keys;
  CUELIGHT_TRY(expect_groups(attention.queries, keys, attention.values));
  if (keys.length != attention.queries.length)
    return invalid("there are {} queries, but {} keys", attention.queries.length, keys.length);
  if (node.has_input(kDecay)) {
    CUELIGHT_ASSIGN(const Shape shape, gate_shape(node, kDecay, "decay", keys, keys.heads * keys.size));
    attention.decay = heads_in(shape, keys.heads);
  }
  if (node.has_input(kBeta)) {
    CUELIGHT_ASSIGN(const Shape shape, gate_shape(node, kBeta, "beta", keys, 1));
    attention.beta = heads_in(shape, shape[2]);
    if (shape[2] == 1) attention.beta->head_stride = 0;
  }
  attention.scale = node.attributes().real("scale", 0);
  if (attention.scale == 0) attention.scale = static_cast<float>(1 / std::sqrt(keys.size));
  return attention;
}

void add_linear_attention_rules(Rules& rules) {
  rules.push_back({.name = "LinearAttention",
                   .since = 27,
                   .inputs = {3, 6},
                   .outputs = {1, 2},
                   .attributes = {{"chunk_size", kInt},
                                  {"kv_num_heads", kInt, true},
                                  {"q_num_heads", kInt, true},
                                  {"scale", kFloat},
                                  {"update_rule", kString}},
                   .infer = infer_linear_attention,
                   .multiply_adds = linear_attention_multiply_adds});
}

}  // namespace cuelight
