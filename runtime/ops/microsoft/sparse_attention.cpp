#include "cuelight/runtime/ops/microsoft/sparse_attention.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight {
namespace {

struct SparseLayer {
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kRowStarts,
    kColumns,
    kTotalLength,
    kKeyCounts,
    kCosines,
    kSines
  };

  int64_t heads = 0, layouts = 0, block = 0, total_length = 0;
};

Status read_sparse_layouts(const NodeFacts& node, SparseLayer& layer) {
  using enum SparseLayer::Input;
  CUELIGHT_ASSIGN(layer.block, integer_attribute(node, "sparse_block_size", 0, 1, INT32_MAX));
  CUELIGHT_TRY(expect_input_rank(node, kRowStarts, "block_row_indices", 2));
  CUELIGHT_TRY(expect_input_rank(node, kColumns, "block_col_indices", 2));
  const Shape& starts = node.input(kRowStarts).shape;
  layer.layouts = starts[0];
  if (layer.layouts == 0 || layer.heads % layer.layouts != 0)
    return invalid("num_heads is {}, and must be a multiple of the {} layouts", layer.heads, layer.layouts);
  CUELIGHT_TRY(expect_input_dtype(node, kRowStarts, "block_row_indices", {DType::kInt32}));
  CUELIGHT_TRY(expect_input_type(node, kColumns, "block_col_indices is",
                                 {DType::kInt32, {layer.layouts, node.input(kColumns).shape[1]}}));
  if (ceil_div(layer.total_length, layer.block) < starts[1]) return {};
  return invalid("total_sequence_length is {}, but block_row_indices covers {} blocks of {}",
                 layer.total_length, starts[1] - 1, layer.block);
}

// GroupQueryAttention checks the rest, in the expansion.
Result<SparseLayer> sparse_layer(const NodeFacts& node) {
  using enum SparseLayer::Input;
  for (const size_t input : {kPastKey, kPastValue, kRowStarts, kColumns, kTotalLength, kKeyCounts}) {
    if (!node.has_input(input)) return invalid("input {} is omitted, but inputs 3 to 8 are required", input);
  }
  CUELIGHT_TRY(expect_float32(node, {kQuery, kKey, kValue, kPastKey, kPastValue, kCosines, kSines}));
  CUELIGHT_TRY(expect_input_rank(node, kQuery, "query", 3));
  CUELIGHT_TRY(expect_input_rank(node, kPastKey, "past_key", 4));
  const Shape& query = node.input(kQuery).shape;
  const Shape& past = node.input(kPastKey).shape;
  CUELIGHT_TRY(
      expect_input_type(node, kKeyCounts, "key_total_sequence_lengths is", {DType::kInt32, {query[0]}}));
  SparseLayer layer;
  CUELIGHT_ASSIGN(layer.heads, integer_attribute(node, "num_heads", 0, 1, INT32_MAX));
  CUELIGHT_ASSIGN(layer.total_length, single_integer(node, kTotalLength, "total_sequence_length"));
  if (layer.total_length < query[1] || layer.total_length > past[2]) {
    return invalid("total_sequence_length is {}, and must be from {} to the cache's {} rows",
                   layer.total_length, query[1], past[2]);
  }
  if (past[3] > query[2] / layer.heads)
    return invalid("query has shape {}, which is not {} heads of {}", to_string(query), layer.heads, past[3]);
  CUELIGHT_TRY(read_sparse_layouts(node, layer));
  return layer;
}

Result<Types> infer_sparse_layer(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const SparseLayer layer, sparse_layer(node));
  const TensorType& past = node.input(SparseLayer::kPastKey);
  TensorType result = node.input(SparseLayer::kQuery);
  result.shape[2] = layer.heads * past.shape[3];
  return Types{result, past, past};
}

Status expand_sparse_layer(const NodeFacts& node, Expansion& expansion) {
  using enum SparseLayer::Input;
  CUELIGHT_ASSIGN(const SparseLayer layer, sparse_layer(node));
  const auto input = [&](size_t index) { return expansion.input(index); };
  const std::vector<ValueId> masks = expansion.add_with_outputs(
      2, SparseBias::kName, {input(kRowStarts), input(kColumns), input(kKeyCounts)},
      {{"block", layer.block},
       {"heads", layer.layouts == 1 ? int64_t{1} : layer.heads},
       {"keys", layer.total_length},
       {"queries", node.input(kQuery).shape[1]}});
  std::vector<Attribute> attributes{{"scale", node.attributes().real("scale", 0)}};
  for (const char* name : {"do_rotary", "kv_num_heads", "num_heads", "rotary_interleaved"})
    attributes.push_back({name, node.attributes().integer(name, 0)});
  const std::vector<ValueId> results = expansion.add_with_outputs(
      3, "com.microsoft.GroupQueryAttention",
      {input(kQuery), input(kKey), input(kValue), input(kPastKey), input(kPastValue), masks[1],
       expansion.integers({layer.total_length}), input(kCosines), input(kSines), kNoValue, masks[0]},
      std::move(attributes));
  for (size_t output = 0; output < results.size(); ++output) expansion.set_output(output, results[output]);
  return {};
}

Result<Types> infer_sparse_bias(const NodeFacts& node) {
  const TensorType& counts = node.input(SparseBias::kKeyCounts);
  Shape shape{counts.size()};
  for (const std::string_view name : {"heads", "queries", "keys"})
    shape.push_back(node.attributes().integer(name, 0));
  return Types{{DType::kFloat32, std::move(shape)}, counts};
}

}  // namespace

void add_sparse_attention_rules(Rules& rules) {
  rules.push_back({.name = "com.microsoft.SparseAttention",
                   .inputs = {1, 11},
                   .outputs = {1, 3},
                   .attributes = {{"do_rotary", kInt},
                                  {"kv_num_heads", kInt, true},
                                  {"num_heads", kInt, true},
                                  {"rotary_interleaved", kInt},
                                  {"scale", kFloat},
                                  {"sparse_block_size", kInt, true}},
                   .infer = infer_sparse_layer,
                   .shape_inputs = {SparseLayer::kTotalLength},
                   .expand = expand_sparse_layer});
  rules.push_back({.name = SparseBias::kName,
                   .inputs = {3, 3},
                   .outputs = {2, 2},
                   .attributes = {{"block", kInt}, {"heads", kInt}, {"keys", kInt}, {"queries", kInt}},
                   .infer = infer_sparse_bias});
}

}  // namespace cuelight
