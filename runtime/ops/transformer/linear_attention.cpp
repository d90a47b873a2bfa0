#include "cuelight/runtime/ops/transformer/linear_attention.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

struct UpdateRule {
  bool decays, corrects;
};

Result<UpdateRule> update_rule_of(const NodeFacts& node) {
  CUELIGHT_TRY(exact_choice(node, "update_rule", {"gated_delta", "gated", "delta", "linear"}));
  const std::string rule = node.attributes().text("update_rule", "gated_delta");
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  const bool ignores_extras = node.node().op == "com.microsoft.LinearAttention";
  if (decays != node.has_input(LinearAttentionNode::kDecay) && (decays || !ignores_extras))
    return invalid("update_rule '{}' {} decay", rule, decays ? "needs a" : "takes no");
  if (corrects != node.has_input(LinearAttentionNode::kBeta) && (corrects || !ignores_extras))
    return invalid("update_rule '{}' {} beta", rule, corrects ? "needs a" : "takes no");
  return UpdateRule{decays, corrects};
}

// Outside ONNX's operator, the keys have as many heads as their width allows.
Result<Heads> shared_key_heads(const NodeFacts& node, const Heads& queries, const Heads& values) {
  const Shape& shape = node.input(LinearAttentionNode::kKeys).shape;
  if (queries.size == 0 || shape[2] == 0 || shape[2] % queries.size != 0 ||
      values.heads % (shape[2] / queries.size) != 0) {
    return invalid("key has shape {}, and cannot be cut into heads of {} that {} heads of values share",
                   to_string(shape), queries.size, values.heads);
  }
  if (std::max(queries.heads, values.heads) % std::min(queries.heads, values.heads) != 0) {
    return invalid("one of q_num_heads and kv_num_heads must divide the other, but they are {} and {}",
                   queries.heads, values.heads);
  }
  CUELIGHT_TRY(
      expect_input_shape(node, LinearAttentionNode::kKeys, "key", {queries.batch, queries.length, shape[2]}));
  CUELIGHT_TRY(expect_input_shape(node, LinearAttentionNode::kValues, "value",
                                  {queries.batch, queries.length, values.heads * values.size}));
  return heads_in(shape, shape[2] / queries.size);
}

// An input with one number for each token and head of the values, or else `other` numbers for each token.
Result<Shape> gate_shape(const NodeFacts& node, size_t input, std::string_view name, const Heads& values,
                         int64_t other) {
  const Shape& shape = node.input(input).shape;
  const Shape per_head{values.batch, values.length, values.heads};
  const Shape otherwise{values.batch, values.length, other};
  if (shape == per_head || shape == otherwise) return shape;
  return invalid("{} has shape {}, and must have {} or {}", name, to_string(shape), to_string(per_head),
                 to_string(otherwise));
}

Result<Types> infer_linear_attention(const NodeFacts& node) {
  using enum LinearAttentionNode::Input;
  CUELIGHT_TRY(expect_each_real(node, {kPastState}));
  CUELIGHT_TRY(expect_reals_like_first(node, {kKeys, kValues, kPastState, kDecay, kBeta}));
  if (node.input(0).dtype == DType::kFloat64) return invalid("ONNX does not define it for float64");
  if (node.attributes().integer("state_window", 0) != 0)
    return unsupported("'state_window' is set, which ONNX Runtime honours only on a GPU");
  CUELIGHT_ASSIGN(const LinearAttentionNode attention, linear_attention_node(node));
  const Heads& q = attention.queries;
  const Heads& v = attention.values;
  CUELIGHT_TRY(check_limits({DType::kFloat32, {attention.output_heads(), v.size}}));
  const Shape state{attention.sequences, v.heads, q.size, v.size};
  CUELIGHT_TRY(expect_input_shape(node, kPastState, "past_state", state));
  return Types{{DType::kFloat32, {q.batch, q.length, attention.output_heads() * v.size}},
               {DType::kFloat32, state},
               node.input(kValues)};
}

double linear_attention_multiply_adds(const NodeFacts& node, const TensorType& output) {
  constexpr double kPassesOverState = 3;
  return kPassesOverState * static_cast<double>(output.size()) *
         static_cast<double>(linear_attention_node(node)->keys.size);
}

}  // namespace

Result<LinearAttentionNode> linear_attention_node(const NodeFacts& node) {
  using enum LinearAttentionNode::Input;
  CUELIGHT_ASSIGN(const UpdateRule rule, update_rule_of(node));
  CUELIGHT_TRY(expect_input_rank(node, kQueries, "query", 3));
  CUELIGHT_TRY(expect_input_rank(node, kKeys, "key", 3));
  CUELIGHT_TRY(expect_input_rank(node, kValues, "value", 3));
  LinearAttentionNode attention;
  CUELIGHT_ASSIGN(attention.queries, heads_of(node, kQueries, "q_num_heads"));
  CUELIGHT_ASSIGN(attention.values, heads_of(node, kValues, "kv_num_heads"));
  const Heads& keys = attention.keys;
  const Heads& values = attention.values;
  if (node.node().op == "LinearAttention") {
    CUELIGHT_ASSIGN(attention.keys, heads_of(node, kKeys, "kv_num_heads"));
    CUELIGHT_TRY(expect_groups(attention.queries, keys, values));
  } else {
    CUELIGHT_ASSIGN(attention.keys, shared_key_heads(node, attention.queries, values));
  }
  if (node.has_input(kOffsets)) {
    CUELIGHT_TRY(expect_input_dtype(node, kOffsets, "cu_seqlens", {DType::kInt32}));
    if (keys.batch != 1 || node.input(kOffsets).rank() != 1 || node.input(kOffsets).size() < 2)
      return invalid("cu_seqlens must be a list of two or more numbers, for one axis of tokens");
  }
  attention.sequences = node.has_input(kOffsets) ? node.input(kOffsets).size() - 1 : keys.batch;
  if (keys.length != attention.queries.length)
    return invalid("there are {} queries, but {} keys", attention.queries.length, keys.length);
  if (rule.decays) {
    CUELIGHT_TRY(check_limits({DType::kFloat32, {values.heads, keys.size}}));
    CUELIGHT_ASSIGN(const Shape shape, gate_shape(node, kDecay, "decay", values, values.heads * keys.size));
    attention.decay = heads_in(shape, values.heads);
  }
  if (rule.corrects) {
    CUELIGHT_ASSIGN(const Shape shape, gate_shape(node, kBeta, "beta", values, 1));
    attention.beta = heads_in(shape, shape[2]);
    if (shape[2] == 1) attention.beta->head_stride = 0;
  }
  attention.scale = node.attributes().real("scale", 0);
  if (attention.scale == 0) attention.scale = static_cast<float>(1 / std::sqrt(keys.size));
  return attention;
}

void add_linear_attention_rules(Rules& rules) {
  OpRule rule{.name = "LinearAttention",
              .since = 27,
              .inputs = {3, 6},
              .outputs = {1, 2},
              .attributes = {{"chunk_size", kInt},
                             {"kv_num_heads", kInt, true},
                             {"q_num_heads", kInt, true},
                             {"scale", kFloat},
                             {"update_rule", kString}},
              .infer = infer_linear_attention,
              .multiply_adds = linear_attention_multiply_adds};
  rules.push_back(rule);
  rule.name = "com.microsoft.LinearAttention";
  rule.since = 1;
  rule.attributes.push_back({"state_window", kInt});
  rules.push_back(rule);
  rule.name = LinearAttentionNode::kRaggedName;
  rule.inputs.max = 7;
  rule.outputs.max = 3;
  rules.push_back(std::move(rule));
}

}  // namespace cuelight
