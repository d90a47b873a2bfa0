#include "cuelight/runtime/ops/microsoft/attention_layers.h"

#include <limits>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/microsoft/key_mask.h"
#include "cuelight/runtime/ops/microsoft/sparse_attention.h"
#include "cuelight/runtime/ops/transformer/attention.h"

// Attention, QAttention and MultiHeadAttention.

namespace cuelight {
namespace {

// The scores of a layer, and the places of the inputs that are added to them. The place of one that the node
// does not use is past all inputs.
struct LayerScores {
  int64_t batch = 0, heads = 0, queries = 0, past_keys = 0, new_keys = 0;
  size_t mask = SIZE_MAX, bias = SIZE_MAX;

  int64_t keys() const { return past_keys + new_keys; }
  Shape shape() const { return {batch, heads, queries, keys()}; }

  Status check(const NodeFacts& node, std::string_view mask_name) const {
    if (node.has_input(mask))
      CUELIGHT_TRY((KeyMask{batch, queries, keys()}.check(node.input(mask), mask_name)));
    return check_attention_bias(node, bias, shape());
  }
};

// The mask and the attributes of a kLayerAttention.
struct ScoreMasking {
  ValueId addend;
  std::vector<Attribute> attributes;
};

ScoreMasking mask_scores(const NodeFacts& node, const LayerScores& scores, bool shows_scores,
                         Expansion& expansion) {
  KeyMask mask{scores.batch, scores.queries, scores.keys(),
               node.attributes().real("mask_filter_value", -1e4F)};
  ScoreMasking masking{expansion.input(scores.bias),
                       layer_attention_attributes(node, scores.heads, scores.heads)};
  if (node.attributes().integer("unidirectional", 0) == 1 && scores.queries > 1) {
    // ONNX Runtime gives later keys the lowest float, so they count where the other scores are as low. Where
    // none can be, they need not be computed.
    const bool may_be_as_low =
        node.has_input(scores.bias) ||
        (node.has_input(scores.mask) && mask.filter < std::numeric_limits<float>::lowest() / 2);
    if (may_be_as_low || shows_scores || scores.new_keys != scores.queries) {
      mask.earlier = scores.past_keys;
    } else {
      masking.attributes.push_back({"is_causal", int64_t{1}});
    }
  }
  ValueId open = expansion.input(scores.mask);
  if (open == kNoValue) {
    if (!mask.earlier) return masking;
    mask.batch = 1;
    open = expansion.constant(Tensor::of<int32_t>({1}, {INT32_MAX}));
  }
  const ValueId added = expansion.add(KeyMask::kName, {open}, mask.attributes());
  masking.addend = masking.addend == kNoValue ? added : expansion.add("Add", {masking.addend, added});
  return masking;
}

// Attention or QAttention, which project their input to queries, keys and values.
struct ProjectingLayer {
  enum Input : uint8_t { kX, kWeights, kBias };
  enum QuantizedInput : uint8_t { kXScale = 3, kWeightScale, kXZero = 6, kWeightZero };

  bool is_quantized;
  size_t past;
  Shape widths;  // Of the queries, the keys and the values.
  LayerScores scores;
};

Status check_quantized_projection(const NodeFacts& node) {
  using enum ProjectingLayer::Input;
  using enum ProjectingLayer::QuantizedInput;
  CUELIGHT_TRY(expect_input_dtype(node, kX, "the input", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_dtype(node, kWeights, "the weights", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_float32(node, {kXScale, kWeightScale}));
  CUELIGHT_TRY(expect_same_dtype(node, kXZero, kX));
  CUELIGHT_TRY(expect_same_dtype(node, kWeightZero, kWeights));
  CUELIGHT_TRY(expect_one_element(node, {kXScale, kXZero}));
  for (const size_t input : {kWeightScale, kWeightZero}) {
    if (!node.has_input(input) || node.input(input).size() == 1) continue;
    CUELIGHT_TRY(expect_input_shape(node, input, input == kWeightScale ? "weight_scale" : "weight_zero_point",
                                    {node.input(kWeights).shape[1]}));
  }
  return {};
}

Result<Shape> projection_widths(const NodeFacts& node, int64_t columns, int64_t heads) {
  Shape widths = node.attributes().integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, columns / 3);
  const auto fits = [&](int64_t width) { return width > 0 && width <= columns && width % heads == 0; };
  if (widths.size() != 3 || !std::ranges::all_of(widths, fits) || widths[0] != widths[1] ||
      widths[0] + widths[1] + widths[2] != columns) {
    return invalid(
        "the weights' {} columns cannot be cut into {} for the queries, keys and values of {} heads", columns,
        to_string(widths), heads);
  }
  return widths;
}

Result<ProjectingLayer> projecting_layer(const NodeFacts& node) {
  using enum ProjectingLayer::Input;
  for (const std::string_view attribute : {"do_rotary", "past_present_share_buffer"}) {
    if (node.attributes().integer(attribute, 0) != 0)
      return unsupported("'{}' is set, which ONNX Runtime honours only on a GPU", attribute);
  }
  const bool is_quantized = node.node().op == "com.microsoft.QAttention";
  ProjectingLayer layer{is_quantized, is_quantized ? 8U : 4U};
  CUELIGHT_TRY(expect_input_rank(node, kX, "the input", 3));
  CUELIGHT_TRY(expect_input_rank(node, kWeights, "weights", 2));
  CUELIGHT_TRY(is_quantized ? check_quantized_projection(node) : expect_float32(node, {kX, kWeights}));
  CUELIGHT_TRY(expect_float32(node, {kBias, layer.past}));
  const Shape& x = node.input(kX).shape;
  const int64_t columns = node.input(kWeights).shape[1];
  CUELIGHT_TRY(expect_input_shape(node, kWeights, "weights", {x[2], columns}));
  CUELIGHT_TRY(expect_input_shape(node, kBias, "bias", {columns}));
  CUELIGHT_ASSIGN(const int64_t heads, integer_attribute(node, "num_heads", 0, 1));
  CUELIGHT_ASSIGN(layer.widths, projection_widths(node, columns, heads));

  LayerScores& scores = layer.scores;
  scores = {x[0], heads, x[1], 0, x[1], is_quantized ? 5U : 3U, is_quantized ? SIZE_MAX : 5U};
  if ((node.has_input(layer.past) || node.has_output(1)) && layer.widths[1] != layer.widths[2])
    return invalid("with a past or a present, keys and values must have the same size");
  if (node.has_input(layer.past)) {
    CUELIGHT_TRY(expect_input_rank(node, layer.past, "past", 5));
    scores.past_keys = node.input(layer.past).shape[3];
    CUELIGHT_TRY(expect_input_shape(node, layer.past, "past",
                                    {2, x[0], heads, scores.past_keys, layer.widths[1] / heads}));
  }
  // One number for all of a sample's keys changes no weight.
  if (node.has_input(scores.mask) &&
      (node.input(scores.mask).shape == Shape{x[0], 1} || node.input(scores.mask).shape == Shape{1, 1})) {
    scores.mask = SIZE_MAX;
  }
  CUELIGHT_TRY(scores.check(node, "mask_index"));
  return layer;
}

Result<Types> infer_projecting_layer(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const ProjectingLayer layer, projecting_layer(node));
  const LayerScores& scores = layer.scores;
  return Types{
      {DType::kFloat32, {scores.batch, scores.queries, layer.widths[2]}},
      {DType::kFloat32, {2, scores.batch, scores.heads, scores.keys(), layer.widths[2] / scores.heads}}};
}

// As dynamic quantisation writes a linear layer, which becomes one step.
ValueId project_quantized(const NodeFacts& node, Expansion& expansion) {
  using enum ProjectingLayer::Input;
  using enum ProjectingLayer::QuantizedInput;
  const auto flat = [&](size_t input) {
    return expansion.reshape(expansion.input(input), {node.input(input).size()});
  };
  const ValueId scale = expansion.add("Mul", {flat(kXScale), flat(kWeightScale)});
  const ValueId sums =
      expansion.add("MatMulInteger", {expansion.input(kX), expansion.input(kWeights), expansion.input(kXZero),
                                      expansion.input(kWeightZero)});
  return expansion.add("Mul", {expansion.cast(sums, DType::kFloat32), scale});
}

// Of the projection. The expansion's steps count their own.
double projection_multiply_adds(const NodeFacts& node, const TensorType& /*output*/) {
  return static_cast<double>(node.input(ProjectingLayer::kX).size()) *
         static_cast<double>(node.input(ProjectingLayer::kWeights).shape.back());
}

// One product makes queries, keys and values, which are then read where they are.
Status expand_projecting_layer(const NodeFacts& node, Expansion& expansion) {
  using enum ProjectingLayer::Input;
  CUELIGHT_ASSIGN(const ProjectingLayer layer, projecting_layer(node));
  ValueId packed = layer.is_quantized
                       ? project_quantized(node, expansion)
                       : expansion.add("MatMul", {expansion.input(kX), expansion.input(kWeights)});
  if (node.has_input(kBias)) packed = expansion.add("Add", {packed, expansion.input(kBias)});
  ScoreMasking masking = mask_scores(node, layer.scores, false, expansion);
  masking.attributes.push_back({"packed_widths", layer.widths});
  const ValueId past = expansion.input(layer.past);
  const std::vector<ValueId> results = expansion.add_with_outputs(
      node.has_output(1) ? 2 : 1, kLayerAttention, {packed, packed, packed, masking.addend, past, past},
      std::move(masking.attributes));
  for (size_t output = 0; output < results.size(); ++output) expansion.set_output(output, results[output]);
  return {};
}

struct MultiHeadLayer {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kMask,
    kScoreBias,
    kPastKey,
    kPastValue,
    kPastLength,
    kBeamIndices
  };

  std::array<Heads, 3> heads;  // By input.
  LayerScores scores;
  // If the past is a buffer that kPastLength says the content of, its rows. The present has as many.
  std::optional<int64_t> buffer_rows;
};

Status read_multi_head_past(const NodeFacts& node, MultiHeadLayer& layer) {
  using enum MultiHeadLayer::Input;
  if (node.has_input(kPastKey) != node.has_input(kPastValue))
    return invalid("past_key and past_value must be given together");
  if (!node.has_input(kPastKey)) return {};
  LayerScores& scores = layer.scores;
  CUELIGHT_TRY(expect_input_rank(node, kPastKey, "past_key", 4));
  const int64_t rows = scores.past_keys = node.input(kPastKey).shape[2];
  CUELIGHT_TRY(expect_input_shape(node, kPastKey, "past_key",
                                  {scores.batch, scores.heads, rows, layer.heads[kKey].size}));
  CUELIGHT_TRY(expect_input_shape(node, kPastValue, "past_value",
                                  {scores.batch, scores.heads, rows, layer.heads[kValue].size}));
  if (!node.has_input(kPastLength)) return {};

  layer.buffer_rows = rows;
  CUELIGHT_ASSIGN(scores.past_keys, single_integer(node, kPastLength, "past_sequence_length"));
  if (scores.past_keys < 0 || scores.past_keys > rows - scores.new_keys) {
    return invalid("past_sequence_length is {}, but the past's {} rows must hold those and {} more",
                   scores.past_keys, rows, scores.new_keys);
  }
  if (!node.has_input(kBeamIndices)) return {};
  CUELIGHT_TRY(expect_input_dtype(node, kBeamIndices, "cache_indirection", {DType::kInt32}));
  const Shape& beams = node.input(kBeamIndices).shape;
  if (beams.size() != 3 || beams[2] != rows || beams[0] * beams[1] != scores.batch) {
    return invalid("cache_indirection has shape {}, and must be [batch, beams, {}] for {} beams in all",
                   to_string(beams), rows, scores.batch);
  }
  return {};
}

Result<MultiHeadLayer> multi_head_layer(const NodeFacts& node) {
  using enum MultiHeadLayer::Input;
  if (node.input(kQuery).rank() == 5 || (node.has_input(kKey) && node.input(kKey).rank() == 5))
    return unsupported("its inputs are packed in 5 axes, which ONNX Runtime takes only on a GPU");
  if (!node.has_input(kKey) || !node.has_input(kValue)) return invalid("key and value are required");
  CUELIGHT_TRY(expect_float32(node, {kQuery, kKey, kValue, kBias, kPastKey, kPastValue}));
  CUELIGHT_TRY(expect_input_rank(node, kQuery, "query", 3));
  CUELIGHT_TRY(expect_input_rank(node, kValue, "value", node.input(kKey).rank()));
  MultiHeadLayer layer;
  int64_t columns = 0;
  for (const size_t input : {kQuery, kKey, kValue}) {
    CUELIGHT_ASSIGN(layer.heads[input], heads_of(node, input, "num_heads"));
    columns += layer.heads[input].heads * layer.heads[input].size;
  }
  const auto& [queries, keys, values] = layer.heads;
  if (keys.heads != queries.heads)
    return invalid("key has {} heads, but num_heads is {}", keys.heads, queries.heads);
  CUELIGHT_TRY(expect_groups(queries, keys, values));
  CUELIGHT_TRY(expect_input_shape(node, kBias, "bias", {columns}));
  layer.scores = {queries.batch, queries.heads, queries.length, 0, keys.length, kMask, kScoreBias};
  CUELIGHT_TRY(read_multi_head_past(node, layer));
  CUELIGHT_TRY(layer.scores.check(node, "key_padding_mask"));
  return layer;
}

Result<Types> infer_multi_head_layer(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const MultiHeadLayer layer, multi_head_layer(node));
  const auto& [queries, keys, values] = layer.heads;
  const int64_t rows = layer.buffer_rows.value_or(layer.scores.keys());
  return Types{{DType::kFloat32, {queries.batch, queries.length, values.heads * values.size}},
               {DType::kFloat32, {keys.batch, keys.heads, rows, keys.size}},
               {DType::kFloat32, {keys.batch, keys.heads, rows, values.size}},
               {DType::kFloat32, layer.scores.shape()}};
}

// The rows of a buffer's content, each from the beam that cache_indirection names.
ValueId follow_beams(const NodeFacts& node, ValueId content, const Heads& heads, int64_t rows,
                     Expansion& expansion) {
  const Shape& beams = node.input(MultiHeadLayer::kBeamIndices).shape;
  const Shape by_beam{beams[0], beams[1], heads.heads, rows, heads.size};
  const ValueId used = expansion.slice(expansion.input(MultiHeadLayer::kBeamIndices), 2, 0, rows);
  const ValueId indices = expansion.add(
      "Expand", {expansion.reshape(used, {beams[0], beams[1], 1, rows, 1}), expansion.integers(by_beam)});
  const ValueId gathered =
      expansion.add("GatherElements", {expansion.reshape(content, by_beam), indices}, {{"axis", int64_t{1}}});
  return expansion.reshape(gathered, {heads.batch, heads.heads, rows, heads.size});
}

// Sets the present of `input`, the key or the value, to its buffer with the rows `added` after the content.
// Returns the past to attend to.
ValueId write_into_buffer(const NodeFacts& node, const MultiHeadLayer& layer, size_t input, ValueId added,
                          Expansion& expansion) {
  using enum MultiHeadLayer::Input;
  const Heads& heads = layer.heads[input];
  const int64_t rows = layer.scores.past_keys;
  const ValueId buffer = expansion.input(input + kPastKey - kKey);
  if (node.input(input).rank() == 3) {
    added = expansion.transpose(
        expansion.reshape(added, {heads.batch, heads.length, heads.heads, heads.size}), {0, 2, 1, 3});
  }
  const ValueId content = expansion.slice(buffer, 2, 0, rows);
  const ValueId rest = expansion.slice(buffer, 2, layer.scores.keys(), INT64_MAX);
  expansion.set_output(input, expansion.add("Concat", {content, added, rest}, {{"axis", int64_t{2}}}));
  const bool has_beams = node.has_input(kBeamIndices) && node.input(kBeamIndices).shape[1] > 1;
  return has_beams ? follow_beams(node, content, heads, rows, expansion) : content;
}

Status expand_multi_head_layer(const NodeFacts& node, Expansion& expansion) {
  using enum MultiHeadLayer::Input;
  CUELIGHT_ASSIGN(const MultiHeadLayer layer, multi_head_layer(node));
  const bool shows_scores = node.has_output(AttentionNode::kScores);
  ScoreMasking masking = mask_scores(node, layer.scores, shows_scores, expansion);
  masking.attributes.push_back(
      {"qk_matmul_output_mode", static_cast<int64_t>(AttentionNode::Stage::kMasked)});
  std::vector<ValueId> inputs = {expansion.input(kQuery),   expansion.input(kKey),
                                 expansion.input(kValue),   masking.addend,
                                 expansion.input(kPastKey), expansion.input(kPastValue)};
  int64_t column = 0;
  for (const size_t input : {kQuery, kKey, kValue}) {
    // Keys and values with four axes come from a cache, and have had their bias.
    if (!node.has_input(kBias) || node.input(input).rank() == 4) break;
    const int64_t end = column + node.input(input).shape[2];
    inputs[input] =
        expansion.add("Add", {inputs[input], expansion.slice(expansion.input(kBias), 0, column, end)});
    column = end;
  }
  if (layer.buffer_rows) {
    inputs[AttentionNode::kPastKeys] = write_into_buffer(node, layer, kKey, inputs[kKey], expansion);
    inputs[AttentionNode::kPastValues] = write_into_buffer(node, layer, kValue, inputs[kValue], expansion);
  }

  const bool appends = !layer.buffer_rows && (node.has_output(1) || node.has_output(2));
  const size_t count = shows_scores ? 4 : appends ? 3 : 1;
  const std::vector<ValueId> results =
      expansion.add_with_outputs(count, kLayerAttention, std::move(inputs), std::move(masking.attributes));
  for (size_t output = 0; output < count; ++output) {
    if (appends || output == 0 || output == AttentionNode::kScores)
      expansion.set_output(output, results[output]);
  }
  return {};
}

}  // namespace

Status check_attention_bias(const NodeFacts& node, size_t input, Shape scores) {
  if (!node.has_input(input)) return {};
  CUELIGHT_TRY(expect_float32(node, {input}));
  CUELIGHT_TRY(expect_input_rank(node, input, "attention_bias", 4));
  for (const size_t axis : {0, 1}) {
    if (node.input(input).shape[axis] == 1) scores[axis] = 1;
  }
  return expect_input_shape(node, input, "attention_bias", scores);
}

std::vector<Attribute> layer_attention_attributes(const NodeFacts& node, int64_t heads, int64_t key_heads) {
  std::vector<Attribute> attributes = {{"q_num_heads", heads}, {"kv_num_heads", key_heads}};
  // Here 0 stands for the default.
  if (const float scale = node.attributes().real("scale", 0); scale != 0)
    attributes.push_back({"scale", scale});
  return attributes;
}

void add_attention_layers_rules(Rules& rules) {
  std::vector<AttributeRule> attributes = {
      {"mask_filter_value", kFloat}, {"num_heads", kInt, true}, {"scale", kFloat}, {"unidirectional", kInt}};
  rules.push_back({.name = "com.microsoft.MultiHeadAttention",
                   .inputs = {1, 10},
                   .outputs = {1, 4},
                   .attributes = attributes,
                   .infer = infer_multi_head_layer,
                   .shape_inputs = {MultiHeadLayer::kPastLength},
                   .expand = expand_multi_head_layer});
  attributes.insert(attributes.end(), {{"do_rotary", kInt}, {"past_present_share_buffer", kInt}});
  const auto add_projecting = [&](std::string_view name, Arity inputs) {
    rules.push_back({.name = name,
                     .inputs = inputs,
                     .outputs = {1, 2},
                     .attributes = attributes,
                     .infer = infer_projecting_layer,
                     .multiply_adds = projection_multiply_adds,
                     .expand = expand_projecting_layer});
  };
  add_projecting("com.microsoft.QAttention", {5, 9});
  attributes.insert(attributes.end(), {{"qkv_hidden_sizes", kInts}, {"rotary_embedding_dim", kInt}});
  add_projecting("com.microsoft.Attention", {2, 7});
  add_key_mask_rules(rules);
  add_gated_delta_net_rules(rules);
  add_gated_layers_rules(rules);
  add_group_query_attention_rules(rules);
  add_sparse_attention_rules(rules);
}

}  // namespace cuelight
