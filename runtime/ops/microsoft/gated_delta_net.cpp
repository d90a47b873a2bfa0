#include <array>
#include <cmath>
#include <numeric>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/attention_layers.h"
#include "cuelight/runtime/ops/transformer/linear_attention.h"

// GatedDeltaNet: a linear attention together with the functions of its gates.

namespace cuelight {
namespace {

struct DeltaNet {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kOffsets,
    kDecay,
    kBeta,
    kState,
    kLogRate,
    kDecayBias,
    kCaptureCount,
    kCaptureIsOn
  };
  enum class Gate : uint8_t { kNone, kSoftplus, kSigmoid };

  Shape token_axes;  // [tokens] or [batch, length].
  int64_t tokens = 0, sequences = 0;
  int64_t key_heads = 0, key_size = 0, heads = 0, value_size = 0;
  int64_t decay_size = 1;  // For each head.
  int64_t capacity = 0;    // The tokens of each sequence that state_update has room for.
  Gate gate = Gate::kNone;
  float least_decay = 0;  // Its logarithm, under the sigmoid gate.

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return heads * value_size; }
  Shape state() const { return {sequences, heads, value_size, key_size}; }
  Shape per_token(std::initializer_list<int64_t> axes) const {
    Shape shape = token_axes;
    shape.insert(shape.end(), axes);
    return shape;
  }
};

Status read_delta_net_heads(const NodeFacts& node, DeltaNet& net) {
  using enum DeltaNet::Input;
  if (node.has_input(kKey) != node.has_input(kValue)) return invalid("key and value must be given together");
  const bool is_packed = !node.has_input(kKey);
  const TensorType& query = node.input(kQuery);
  const int64_t axes = query.rank() - (is_packed ? 1 : 2);
  if ((axes != 1 && axes != 2) || query.size() == 0) {
    return invalid("query has shape {}, and needs 1 or 2 axes of tokens and no empty axis",
                   to_string(query.shape));
  }
  net.token_axes.assign(query.shape.begin(), query.shape.begin() + axes);
  net.tokens = element_count(net.token_axes);
  if (is_packed) {
    if (!node.has_input(kState) || node.input(kState).rank() != 4 || node.input(kState).size() == 0)
      return invalid("without key and value, an initial_state of 4 axes must give the sizes of the heads");
    const Shape& state = node.input(kState).shape;
    net.heads = state[1];
    net.value_size = state[2];
    net.key_size = state[3];
    const int64_t rest = query.shape.back() - net.value_width();
    if (rest <= 0 || rest % (2 * net.key_size) != 0) {
      return invalid("query's {} columns cannot be cut into queries, keys and values for a state of {}",
                     query.shape.back(), to_string(state));
    }
    net.key_heads = rest / (2 * net.key_size);
  } else {
    CUELIGHT_TRY(expect_input_shape(node, kKey, "key", query.shape));
    CUELIGHT_TRY(expect_input_rank(node, kValue, "value", query.rank()));
    net.key_heads = query.shape[axes];
    net.key_size = query.shape.back();
    net.heads = node.input(kValue).shape[axes];
    net.value_size = node.input(kValue).shape.back();
    CUELIGHT_TRY(expect_input_shape(node, kValue, "value", net.per_token({net.heads, net.value_size})));
    if (node.input(kValue).size() == 0) return invalid("value is empty");
  }
  if (net.heads % net.key_heads != 0)
    return invalid("{} heads of values are no multiple of {} heads of keys", net.heads, net.key_heads);
  return {};
}

Result<int64_t> count_delta_net_sequences(const NodeFacts& node, const DeltaNet& net) {
  using enum DeltaNet::Input;
  if (node.has_input(kOffsets)) {
    if (net.token_axes.size() != 1 || node.input(kOffsets).rank() != 1 || node.input(kOffsets).size() < 2)
      return invalid("cu_seqlens must be a list of two or more numbers, for one axis of tokens");
    return node.input(kOffsets).size() - 1;
  }
  if (net.token_axes.size() == 2) return net.token_axes[0];
  if (!node.has_input(kState))
    return invalid("cu_seqlens or initial_state must give the number of sequences");
  CUELIGHT_TRY(expect_input_rank(node, kState, "initial_state", 4));
  const int64_t sequences = node.input(kState).shape[0];
  if (sequences == 0 || net.tokens % sequences != 0)
    return invalid("{} tokens cannot be cut into {} equal sequences", net.tokens, sequences);
  return sequences;
}

Status read_delta_net_gates(const NodeFacts& node, DeltaNet& net) {
  using enum DeltaNet::Input;
  using enum DeltaNet::Gate;
  CUELIGHT_TRY(exact_choice(node, "beta_activation", {"none", "sigmoid"}));
  CUELIGHT_ASSIGN(const size_t gate,
                  exact_choice(node, "gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"}));
  net.gate = std::array{kNone, kSoftplus, kSoftplus, kSigmoid, kSigmoid}[gate];
  const bool by_key = node.has_input(kDecay) && node.input(kDecay).rank() == std::ssize(net.token_axes) + 2;
  net.decay_size = by_key ? net.key_size : 1;
  CUELIGHT_TRY(expect_input_shape(
      node, kDecay, "decay", by_key ? net.per_token({net.heads, net.key_size}) : net.per_token({net.heads})));
  CUELIGHT_TRY(expect_input_shape(node, kBeta, "beta", net.per_token({net.heads})));
  if (node.has_input(kLogRate) != (net.gate != kNone) || node.has_input(kDecayBias) != (net.gate != kNone))
    return invalid("a_log and dt_bias must be given exactly when there is a gate_activation");
  if (net.gate == kNone) return {};
  net.least_decay = node.attributes().real("gate_lower_bound", -5);
  if (!std::isfinite(net.least_decay) || net.least_decay >= 0)
    return invalid("'gate_lower_bound' is {}, and must be finite and negative", net.least_decay);
  CUELIGHT_TRY(expect_input_shape(node, kLogRate, "a_log", {net.heads}));
  const Shape& bias = node.input(kDecayBias).shape;
  if (by_key && (bias == Shape{net.heads, net.key_size} || bias == Shape{net.heads * net.key_size}))
    return {};
  return expect_input_shape(node, kDecayBias, "dt_bias", {net.heads});
}

Result<DeltaNet> delta_net(const NodeFacts& node) {
  using enum DeltaNet::Input;
  CUELIGHT_TRY(expect_float32(node, {kQuery, kKey, kValue, kDecay, kBeta, kState, kLogRate, kDecayBias}));
  CUELIGHT_TRY(expect_input_dtype(node, kOffsets, "cu_seqlens", {DType::kInt32}));
  CUELIGHT_TRY(expect_input_dtype(node, kCaptureCount, "capture_count", {DType::kInt32}));
  CUELIGHT_TRY(expect_input_dtype(node, kCaptureIsOn, "state_update_active", {DType::kInt32}));
  DeltaNet net;
  CUELIGHT_TRY(read_delta_net_heads(node, net));
  CUELIGHT_ASSIGN(net.sequences, count_delta_net_sequences(node, net));
  CUELIGHT_TRY(expect_input_shape(node, kState, "initial_state", net.state()));
  CUELIGHT_TRY(read_delta_net_gates(node, net));
  CUELIGHT_ASSIGN(net.capacity, integer_attribute(node, "state_update_capacity", 0, 0, 8));
  if (node.has_input(kCaptureCount) != (net.capacity > 0))
    return invalid("capture_count must be given exactly when 'state_update_capacity' is positive");
  CUELIGHT_TRY(expect_input_shape(node, kCaptureCount, "capture_count", {net.sequences}));
  CUELIGHT_TRY(expect_input_shape(node, kCaptureIsOn, "state_update_active", {1}));
  return net;
}

Result<Types> infer_delta_net(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const DeltaNet net, delta_net(node));
  const int64_t captured = net.heads * net.decay_size + net.key_width() + net.value_width();
  return Types{{DType::kFloat32, net.per_token({net.heads, net.value_size})},
               {DType::kFloat32, net.state()},
               {DType::kFloat32, {net.sequences, net.capacity * captured}}};
}

// The query, the key or the value, as [tokens, heads, size] or any other shape with that order.
ValueId delta_net_operand(const NodeFacts& node, const DeltaNet& net, size_t input, Expansion& expansion) {
  using enum DeltaNet::Input;
  ValueId x = expansion.input(input);
  if (!node.has_input(kKey)) {
    const int64_t first = static_cast<int64_t>(input) * net.key_width();
    x = expansion.slice(expansion.input(kQuery), -1, first,
                        input == kValue ? INT64_MAX : first + net.key_width());
  }
  if (input == kValue || node.attributes().integer("qk_l2_norm", 0) == 0) return x;
  x = expansion.reshape(x, {net.tokens * net.key_heads, net.key_size});
  const ValueId squares = expansion.add("ReduceSumSquare", {x, expansion.integers({1})});
  // ONNX Runtime's epsilon depends on the gate.
  const ValueId epsilon = expansion.scalar(net.gate == DeltaNet::Gate::kSigmoid ? 1e-6F : 1e-12F);
  return expansion.add("Div", {x, expansion.add("Sqrt", {expansion.add("Add", {squares, epsilon})})});
}

// The logarithm of the decay, after the gate's function.
ValueId delta_net_decay(const NodeFacts& node, const DeltaNet& net, Expansion& expansion) {
  using enum DeltaNet::Input;
  if (net.gate == DeltaNet::Gate::kNone || !node.has_input(kDecay)) return expansion.input(kDecay);
  const ValueId biased = expansion.add(
      "Add", {expansion.reshape(expansion.input(kDecay), {net.tokens, net.heads, net.decay_size}),
              expansion.reshape(expansion.input(kDecayBias),
                                {net.heads, node.input(kDecayBias).size() / net.heads})});
  const ValueId rate = expansion.add("Exp", {expansion.reshape(expansion.input(kLogRate), {net.heads, 1})});
  if (net.gate == DeltaNet::Gate::kSoftplus)
    return expansion.add("Mul", {expansion.add("Softplus", {biased}), expansion.add("Neg", {rate})});
  return expansion.add("Mul", {expansion.add("Sigmoid", {expansion.add("Mul", {biased, rate})}),
                               expansion.scalar(net.least_decay)});
}

// The first tokens of each sequence, which state_update holds. Its other places are zero.
class CapturedTokens {
 public:
  CapturedTokens(const NodeFacts& node, const DeltaNet& net, Expansion& expansion)
      : net_(net), expansion_(expansion) {
    using enum DeltaNet::Input;
    const auto number = [&](int64_t value) { return expansion.constant(Tensor::of<int64_t>({}, {value})); };
    const auto column = [&](ValueId list) { return expansion.reshape(list, {net.sequences, 1}); };
    const int64_t length = net.tokens / net.sequences;
    const ValueId offsets = node.has_input(kOffsets)
                                ? expansion.cast(expansion.input(kOffsets), DType::kInt64)
                                : expansion.add("Range", {number(0), number(net.tokens + 1), number(length)});
    std::vector<int64_t> places(net.capacity);
    std::iota(places.begin(), places.end(), 0);
    const ValueId starts = column(expansion.slice(offsets, 0, 0, net.sequences));
    const ValueId tokens = expansion.add("Add", {starts, expansion.integers(places)});
    const ValueId counts = column(expansion.cast(expansion.input(kCaptureCount), DType::kInt64));
    const ValueId ends = expansion.add(
        "Min", {column(expansion.slice(offsets, 0, 1, INT64_MAX)), expansion.add("Add", {starts, counts})});
    ValueId is_captured = expansion.add("Less", {tokens, ends});
    if (node.has_input(kCaptureIsOn))
      is_captured =
          expansion.add("And", {is_captured, expansion.cast(expansion.input(kCaptureIsOn), DType::kBool)});
    is_captured_ = expansion.reshape(is_captured, {net.sequences, net.capacity, 1});
    tokens_ = expansion.add("Min", {expansion.add("Max", {tokens, number(0)}), number(net.tokens - 1)});
  }

  // `values` has `width` numbers for each token.
  ValueId of(ValueId values, int64_t width) const {
    const ValueId rows =
        expansion_.add("Gather", {expansion_.reshape(values, {net_.tokens, width}), tokens_});
    return expansion_.reshape(expansion_.add("Where", {is_captured_, rows, expansion_.scalar(0)}),
                              {net_.sequences, net_.capacity * width});
  }

 private:
  const DeltaNet& net_;
  Expansion& expansion_;
  ValueId tokens_, is_captured_;
};

Status expand_delta_net(const NodeFacts& node, Expansion& expansion) {
  using enum DeltaNet::Input;
  CUELIGHT_ASSIGN(const DeltaNet net, delta_net(node));
  const int64_t samples = node.has_input(kOffsets) ? 1 : net.sequences;
  const auto by_sample = [&](ValueId value, int64_t width) {
    return value == kNoValue ? value : expansion.reshape(value, {samples, net.tokens / samples, width});
  };
  const ValueId queries = by_sample(delta_net_operand(node, net, kQuery, expansion), net.key_width());
  const ValueId keys = by_sample(delta_net_operand(node, net, kKey, expansion), net.key_width());
  const ValueId values = by_sample(delta_net_operand(node, net, kValue, expansion), net.value_width());
  const int64_t decay_width = net.heads * net.decay_size;
  const ValueId decay = by_sample(delta_net_decay(node, net, expansion), decay_width);
  ValueId beta = by_sample(expansion.input(kBeta), net.heads);
  if (beta != kNoValue && node.attributes().text("beta_activation", "none") == "sigmoid")
    beta = expansion.add("Sigmoid", {beta});
  // Here a state has a row for each element of a value, and in LinearAttention for each of a key.
  const ValueId past =
      node.has_input(kState) ? expansion.transpose(expansion.input(kState), {0, 1, 3, 2}) : kNoValue;
  const bool captures = node.has_output(2) && net.capacity > 0;
  const std::vector<ValueId> results =
      expansion.add_with_outputs(captures ? 3 : 2, LinearAttentionNode::kRaggedName,
                                 {queries, keys, values, past, decay, beta, expansion.input(kOffsets)},
                                 {{"q_num_heads", net.key_heads},
                                  {"kv_num_heads", net.heads},
                                  {"scale", node.attributes().real("scale", 0)},
                                  {"update_rule", node.attributes().text("update_rule", "gated_delta")}});
  expansion.set_output(0, expansion.reshape(results[0], net.per_token({net.heads, net.value_size})));
  if (node.has_output(1)) expansion.set_output(1, expansion.transpose(results[1], {0, 1, 3, 2}));
  if (captures) {
    const CapturedTokens captured(node, net, expansion);
    const ValueId factors =
        decay == kNoValue
            ? expansion.add("Expand", {expansion.scalar(1), expansion.integers({net.tokens, decay_width})})
            : expansion.add("Exp", {decay});
    expansion.set_output(2,
                         expansion.add("Concat",
                                       {captured.of(factors, decay_width), captured.of(keys, net.key_width()),
                                        captured.of(results[2], net.value_width())},
                                       {{"axis", int64_t{1}}}));
  } else if (node.has_output(2)) {
    expansion.set_output(2, expansion.constant(Tensor::of<float>({net.sequences, 0}, {})));
  }
  return {};
}

}  // namespace

void add_gated_delta_net_rules(Rules& rules) {
  rules.push_back({.name = "com.microsoft.GatedDeltaNet",
                   .inputs = {1, 11},
                   .outputs = {1, 3},
                   .attributes = {{"beta_activation", kString},
                                  {"chunk_size", kInt},
                                  {"gate_activation", kString},
                                  {"gate_lower_bound", kFloat},
                                  {"qk_l2_norm", kInt},
                                  {"scale", kFloat},
                                  {"state_update_capacity", kInt},
                                  {"update_rule", kString}},
                   .infer = infer_delta_net,
                   .expand = expand_delta_net});
}

}  // namespace cuelight
