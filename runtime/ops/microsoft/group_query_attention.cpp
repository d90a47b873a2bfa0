#include "cuelight/runtime/ops/microsoft/group_query_attention.h"

#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/attention_layers.h"
#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight {
namespace {

struct GroupQueryLayer : GroupQueryInput {
  // As qk_output numbers them.
  enum class Scores : uint8_t { kNone, kMasked, kWeights };

  int64_t batch = 0, heads = 0, key_heads = 0, size = 0;
  int64_t total_length = 0, present_rows = 0;
  int64_t window = -1;  // If negative, there is none.
  CacheSpans spans;
  DType cache_type = DType::kFloat32;
  Scores scores = Scores::kNone;
  bool is_causal = true, rotates = false;

  bool is_quantized() const { return cache_type != DType::kFloat32; }
  Shape cache_shape(int64_t rows) const {
    return {batch, key_heads, rows, size / numbers_per_element(cache_type)};
  }
  Shape scores_shape() const { return {batch, heads, spans.queries, total_length}; }
};

Status read_group_heads(const NodeFacts& node, GroupQueryLayer& layer) {
  using enum GroupQueryLayer::Input;
  CUELIGHT_ASSIGN(layer.heads, integer_attribute(node, "num_heads", 0, 1, INT32_MAX));
  CUELIGHT_ASSIGN(layer.key_heads, integer_attribute(node, "kv_num_heads", 0, 1, INT32_MAX));
  if (layer.heads % layer.key_heads != 0)
    return invalid("num_heads is {}, and must be a multiple of kv_num_heads, {}", layer.heads,
                   layer.key_heads);
  if (node.has_input(kKey) != node.has_input(kValue)) return invalid("key and value must be given together");
  CUELIGHT_TRY(expect_input_rank(node, kQuery, "query", 3));
  const Shape& query = node.input(kQuery).shape;
  const int64_t all_heads = layer.heads + (node.has_input(kKey) ? 0 : 2 * layer.key_heads);
  if (query[2] == 0 || query[2] % all_heads != 0)
    return invalid("query has shape {}, and cannot be cut into {} heads", to_string(query), all_heads);
  layer.batch = query[0];
  layer.size = query[2] / all_heads;
  layer.spans.queries = layer.spans.new_rows = query[1];
  if (!node.has_input(kKey)) return {};

  CUELIGHT_TRY(expect_input_rank(node, kKey, "key", 3));
  // A layer may attend to another's cache, and add nothing to it.
  if (node.input(kKey).shape[1] == 0 && !node.has_input(kQueryCounts)) layer.spans.new_rows = 0;
  const Shape added{layer.batch, layer.spans.new_rows, layer.key_heads * layer.size};
  CUELIGHT_TRY(expect_input_shape(node, kKey, "key", added));
  return expect_input_shape(node, kValue, "value", added);
}

Status read_cache_quantization(const NodeFacts& node, GroupQueryLayer& layer) {
  using enum GroupQueryLayer::Input;
  enum Kind : uint8_t { kNone, kPerTensor, kPerChannel };
  const auto kind_of = [&](std::string_view attribute) {
    return choice<Kind>(node, attribute, {"none", "per_tensor", "per_channel"});
  };
  CUELIGHT_ASSIGN(const Kind kind, kind_of("k_quant_type"));
  CUELIGHT_ASSIGN(const Kind kind_of_values, kind_of("v_quant_type"));
  if (kind != kind_of_values) return unsupported("k_quant_type and v_quant_type must be the same");
  if (kind == kNone) return expect_float32(node, {kPastKey, kPastValue});

  const int64_t bits = node.attributes().integer("kv_cache_bit_width", 0);
  if (bits != 4 && bits != 8) return invalid("kv_cache_bit_width is {}, and must be 4 or 8", bits);
  layer.cache_type = quantized_cache_type(bits);
  if (layer.size % numbers_per_element(layer.cache_type) != 0)
    return unsupported("a 4-bit cache needs heads of an even size, not {}", layer.size);
  CUELIGHT_TRY(expect_input_dtype(node, kPastKey, "past_key", {layer.cache_type}));
  CUELIGHT_TRY(expect_input_dtype(node, kPastValue, "past_value", {layer.cache_type}));
  const int64_t scales = kind == kPerTensor ? 1 : layer.key_heads * layer.size;
  for (const size_t input : {kKeyScale, kValueScale}) {
    if (!node.has_input(input) || node.input(input).size() != scales)
      return invalid("k_scale and v_scale must each have {} element{}", scales, scales == 1 ? "" : "s");
  }
  return expect_float32(node, {kKeyScale, kValueScale});
}

Status read_group_cache(const NodeFacts& node, GroupQueryLayer& layer) {
  using enum GroupQueryLayer::Input;
  CacheSpans& spans = layer.spans;
  if (node.has_input(kPastKey) != node.has_input(kPastValue))
    return invalid("past_key and past_value must be given together");
  if (node.has_input(kPastKey)) {
    CUELIGHT_TRY(expect_input_rank(node, kPastKey, "past_key", 4));
    spans.past_rows = node.input(kPastKey).shape[2];
    CUELIGHT_TRY(expect_input_shape(node, kPastKey, "past_key", layer.cache_shape(spans.past_rows)));
    CUELIGHT_TRY(expect_input_shape(node, kPastValue, "past_value", layer.cache_shape(spans.past_rows)));
  }
  if (!node.has_input(kLastKeys) || !(node.has_input(kTotalLength) || node.has_input(kLengths)))
    return invalid("seqlens_k and total_sequence_length are required");
  if (node.input(kLastKeys).size() != layer.batch) {
    return invalid("seqlens_k has shape {}, and must have [{}]", to_string(node.input(kLastKeys).shape),
                   layer.batch);
  }
  if (node.has_input(kLengths)) {
    if (spans.new_rows != spans.queries) return unsupported("a layer that adds no rows is not run in place");
    layer.total_length = layer.present_rows = spans.most_keys = spans.past_rows;
    return {};
  }
  CUELIGHT_ASSIGN(layer.total_length, single_integer(node, kTotalLength, "total_sequence_length"));
  const bool slides = node.attributes().integer("sliding_window_cache", 0) == 1;
  const int64_t least = slides ? 0 : spans.new_rows;
  if (layer.total_length < least || layer.total_length > INT32_MAX)
    return invalid("total_sequence_length is {}, and must be from {} to {}", layer.total_length, least,
                   INT32_MAX);
  spans.is_prompt = layer.total_length == spans.queries && !node.has_input(kQueryCounts) ? 1 : 0;

  // These two have a column for each position.
  const bool has_columns = node.has_input(kScoreBias) || node.has_output(AttentionNode::kScores);
  layer.present_rows = slides ? spans.past_rows : std::max(layer.total_length, spans.past_rows);
  spans.most_keys = slides || has_columns ? layer.total_length : layer.present_rows;
  if (!slides) return {};
  if (layer.window < 1 || spans.new_rows != spans.queries)
    return invalid("sliding_window_cache needs a positive local_window_size, and a key for each query");
  if (has_columns)
    return unsupported("sliding_window_cache is not supported with attention_bias or output_qk");
  spans.sliding_window = layer.window;
  return {};
}

Status check_group_rotation(const NodeFacts& node, int64_t head_size) {
  using enum GroupQueryLayer::Input;
  if (!node.has_input(kCosines) || !node.has_input(kSines))
    return invalid("do_rotary needs cos_cache and sin_cache");
  CUELIGHT_TRY(expect_input_rank(node, kCosines, "cos_cache", 2));
  const Shape& cache = node.input(kCosines).shape;
  if (cache[1] < 1 || cache[1] > head_size / 2)
    return invalid("cos_cache has {} columns, and must have from 1 to {}", cache[1], head_size / 2);
  return expect_input_shape(node, kSines, "sin_cache", cache);
}

Result<GroupQueryLayer> group_query_layer(const NodeFacts& node) {
  using enum GroupQueryLayer::Input;
  if (node.has_input(kQueryNorm) || node.has_input(kKeyNorm))
    return unsupported("it has q_norm_weight or k_norm_weight, which ONNX Runtime takes only on a GPU");
  CUELIGHT_TRY(expect_float32(node, {kQuery, kKey, kValue, kCosines, kSines, kSinks}));
  CUELIGHT_ASSIGN(const int64_t causal, integer_attribute(node, "causal", 1, 0, 1));
  CUELIGHT_ASSIGN(const int64_t scores, integer_attribute(node, "qk_output", 0, 0, 2));
  GroupQueryLayer layer{.window = node.attributes().integer("local_window_size", -1),
                        .is_causal = causal == 1,
                        .rotates = node.attributes().integer("do_rotary", 0) == 1};
  if (!layer.is_causal && layer.window != -1) return invalid("local_window_size must be -1 when causal is 0");
  if (node.has_output(AttentionNode::kScores)) {
    if (scores == 0) return invalid("it has the output output_qk, so qk_output must be 1 or 2");
    layer.scores = static_cast<GroupQueryLayer::Scores>(scores);
  }
  CUELIGHT_TRY(read_group_heads(node, layer));
  CUELIGHT_TRY(read_cache_quantization(node, layer));
  CUELIGHT_TRY(read_group_cache(node, layer));
  if (layer.rotates) CUELIGHT_TRY(check_group_rotation(node, layer.size));
  CUELIGHT_TRY(check_attention_bias(node, kScoreBias, layer.scores_shape()));
  CUELIGHT_TRY(expect_input_shape(node, kSinks, "head_sink", {layer.heads}));
  return layer;
}

Result<Types> infer_group_query_layer(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const GroupQueryLayer layer, group_query_layer(node));
  const TensorType present{layer.cache_type, layer.cache_shape(layer.present_rows)};
  return Types{{DType::kFloat32, {layer.batch, layer.spans.queries, layer.heads * layer.size}},
               present,
               present,
               {DType::kFloat32, layer.scores_shape()}};
}

class GroupQueryExpander {
 public:
  using enum GroupQueryLayer::Input;

  GroupQueryExpander(const NodeFacts& node, const GroupQueryLayer& layer, Expansion& expansion)
      : node_(node), layer_(layer), expansion_(expansion) {}

  void expand() {
    const std::vector<ValueId> places =
        expansion_.add_with_outputs(2, CacheSpans::kName,
                                    {input(kLastKeys), input(kQueryCounts),
                                     layer_.rotates ? input(kPositionIds) : kNoValue, input(kLengths)},
                                    layer_.spans.attributes());
    spans_ = places[0];
    std::vector<ValueId> parts = unpack();
    if (layer_.rotates) {
      parts[kQuery] = rotate(parts[kQuery], layer_.heads, places[1]);
      if (layer_.spans.new_rows > 0) parts[kKey] = rotate(parts[kKey], layer_.key_heads, places[1]);
    }
    const ValueId keys = append(kKey, parts[kKey]);
    const ValueId values = append(kValue, parts[kValue]);
    const bool is_one_token = layer_.spans.queries == 1 && layer_.present_rows > 0 &&
                              !node_.has_input(kScoreBias) && layer_.scores == GroupQueryLayer::Scores::kNone;
    is_one_token ? attend_by_chunks(parts[kQuery], keys, values) : attend(parts[kQuery], keys, values);
  }

 private:
  ValueId input(size_t index) const { return expansion_.input(index); }

  std::vector<ValueId> unpack() {
    if (node_.has_input(kKey)) return {input(kQuery), input(kKey), input(kValue)};
    const int64_t width = layer_.key_heads * layer_.size;
    return expansion_.add_with_outputs(
        3, "Split", {input(kQuery), expansion_.integers({layer_.heads * layer_.size, width, width})},
        {{"axis", int64_t{2}}});
  }

  ValueId rotate(ValueId x, int64_t heads, ValueId positions) {
    const int64_t interleaved = node_.attributes().integer("rotary_interleaved", 0) == 1 ? 1 : 0;
    return expansion_.add("com.microsoft.RotaryEmbedding", {x, positions, input(kCosines), input(kSines)},
                          {{"interleaved", interleaved},
                           {"num_heads", heads},
                           {"rotary_embedding_dim", 2 * node_.input(kCosines).shape[1]}});
  }

  // Sets the present of `cached`, the key or the value, and returns the cache to attend to.
  ValueId append(size_t cached, ValueId added) {
    const ValueId scales = input(cached - kKey + kKeyScale);
    if (layer_.is_quantized()) {
      added = expansion_.add(kQuantizeForCache, {added, scales},
                             {{"bits", 8 / numbers_per_element(layer_.cache_type)}});
    }
    const auto cache_of = [&](int64_t rows, int64_t evicts) {
      return expansion_.add(node_.has_input(kLengths) ? AppendToCache::kInPlaceName : AppendToCache::kName,
                            {added, spans_, input(cached - kKey + kPastKey)},
                            {{"heads", layer_.key_heads}, {"rows", rows}, {"evicts", evicts}});
    };
    ValueId cache = cache_of(layer_.present_rows, 1);
    expansion_.set_output(cached, cache);
    // The first of several queries may still see keys that the present has lost.
    if (layer_.spans.sliding_window > 0) cache = cache_of(layer_.present_rows + layer_.spans.new_rows, 0);
    return layer_.is_quantized() ? expansion_.add(kDequantizeCache, {cache, scales}) : cache;
  }

  ValueId sinks() {
    if (node_.has_input(kSinks) || node_.attributes().integer("smooth_softmax", 0) != 1) return input(kSinks);
    return expansion_.add("Expand", {expansion_.scalar(0), expansion_.integers({layer_.heads})});
  }

  void attend_by_chunks(ValueId queries, ValueId keys, ValueId values) {
    const int64_t rows = layer_.present_rows + (layer_.spans.sliding_window > 0 ? layer_.spans.new_rows : 0);
    const CacheChunks cache{
        layer_.heads,    layer_.key_heads, layer_.size, rows, layer_.window < 0 ? INT64_MAX : layer_.window,
        layer_.is_causal};
    std::vector<Attribute> attributes = cache.attributes();
    const float scale = node_.attributes().real("scale", 0);
    attributes.push_back({"scale", scale != 0 ? scale : static_cast<float>(1 / std::sqrt(layer_.size))});
    attributes.push_back({"softcap", node_.attributes().real("softcap", 0)});
    const ValueId results =
        expansion_.add(CacheChunks::kName, {queries, keys, values, spans_}, std::move(attributes));
    expansion_.set_output(
        0, expansion_.add(CacheChunks::kJoinName, {results, spans_, sinks()}, cache.attributes()));
  }

  void attend(ValueId queries, ValueId keys, ValueId values) {
    using Scores = GroupQueryLayer::Scores;
    using Stage = AttentionNode::Stage;
    std::vector<Attribute> attributes = layer_attention_attributes(node_, layer_.heads, layer_.key_heads);
    const Stage stage = layer_.scores == Scores::kWeights ? Stage::kWeights : Stage::kMasked;
    attributes.insert(attributes.end(), {{"is_causal", int64_t{layer_.is_causal}},
                                         {"softcap", node_.attributes().real("softcap", 0)},
                                         {"qk_matmul_output_mode", static_cast<int64_t>(stage)}});
    if (layer_.window >= 0) attributes.push_back({"window", layer_.window});
    const bool shows_scores = layer_.scores != Scores::kNone;
    const std::vector<ValueId> results = expansion_.add_with_outputs(
        shows_scores ? 4 : 1, kLayerAttention,
        {queries, keys, values, input(kScoreBias), kNoValue, kNoValue, kNoValue, spans_, sinks()},
        std::move(attributes));
    expansion_.set_output(0, results[0]);
    if (shows_scores)
      expansion_.set_output(AttentionNode::kScores,
                            expansion_.slice(results.back(), 3, 0, layer_.total_length));
  }

  const NodeFacts& node_;
  const GroupQueryLayer& layer_;
  Expansion& expansion_;
  ValueId spans_ = kNoValue;
};

Status expand_group_query_layer(const NodeFacts& node, Expansion& expansion) {
  CUELIGHT_ASSIGN(const GroupQueryLayer layer, group_query_layer(node));
  GroupQueryExpander(node, layer, expansion).expand();
  return {};
}

}  // namespace

void add_group_query_attention_rules(Rules& rules) {
  rules.push_back({.name = GroupQueryInput::kName,
                   .inputs = {1, GroupQueryInput::kLengths},
                   .outputs = {1, 4},
                   .attributes = {{"causal", kInt},
                                  {"do_rotary", kInt},
                                  {"k_norm_epsilon", kFloat},
                                  {"k_quant_type", kString},
                                  {"kv_cache_bit_width", kInt},
                                  {"kv_num_heads", kInt, true},
                                  {"local_window_size", kInt},
                                  {"num_heads", kInt, true},
                                  {"q_norm_epsilon", kFloat},
                                  {"qk_norm_epsilon", kFloat},
                                  {"qk_output", kInt},
                                  {"rotary_interleaved", kInt},
                                  {"scale", kFloat},
                                  {"sliding_window_cache", kInt},
                                  {"smooth_softmax", kInt},
                                  {"softcap", kFloat},
                                  {"v_quant_type", kString}},
                   .infer = infer_group_query_layer,
                   .shape_inputs = {GroupQueryLayer::kTotalLength},
                   .expand = expand_group_query_layer});
  add_key_value_cache_rules(rules);
}

}  // namespace cuelight
