#include "cuelight/runtime/ops/microsoft/key_value_cache.h"

#include "cuelight/runtime/ops/common/integer_fields.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight {
namespace {

constexpr IntegerField<CacheSpans> kCacheSpansFields[] = {
    {"queries", &CacheSpans::queries},     {"new_rows", &CacheSpans::new_rows},
    {"past_rows", &CacheSpans::past_rows}, {"most_keys", &CacheSpans::most_keys},
    {"is_prompt", &CacheSpans::is_prompt}, {"sliding_window", &CacheSpans::sliding_window}};

constexpr IntegerField<CacheChunks> kCacheChunksFields[] = {
    {"heads", &CacheChunks::heads},   {"key_heads", &CacheChunks::key_heads},
    {"size", &CacheChunks::size},     {"rows", &CacheChunks::rows},
    {"window", &CacheChunks::window}, {"is_causal", &CacheChunks::is_causal}};

Result<Types> infer_attend_to_chunks(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const CacheChunks cache, cache_chunks_of(node));
  return one_output(DType::kFloat32,
                    {node.input(0).shape[0], cache.heads, cache.chunks(), cache.result_size()});
}

Result<Types> infer_join_chunks(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const CacheChunks cache, cache_chunks_of(node));
  return one_output(DType::kFloat32, {node.input(0).shape[0], 1, cache.heads * cache.size});
}

Result<Types> infer_append_in_place(const NodeFacts& node) { return Types{node.input(AppendToCache::kPast)}; }

Result<Types> infer_attend_to_cache(const NodeFacts& node) {
  return one_output(DType::kFloat32, node.attributes().integers("shape"));
}

Result<Types> infer_cache_spans(const NodeFacts& node) {
  using enum CacheSpans::Input;
  CUELIGHT_ASSIGN(const CacheSpans spans, cache_spans_of(node));
  CUELIGHT_TRY(expect_input_dtype(node, kLastKeys, "seqlens_k", {DType::kInt32}));
  const int64_t batch = node.input(kLastKeys).size();
  CUELIGHT_TRY(expect_input_type(node, kQueryCounts, "query_seqlens is", {DType::kInt32, {batch}}));
  if (node.has_input(kPositionIds)) {
    CUELIGHT_TRY(expect_input_rank(node, kPositionIds, "position_ids", 2));
    // ONNX Runtime takes longer rows too, but then reads the wrong ones of all samples after the first.
    const int64_t given = node.input(kPositionIds).shape[1];
    const int64_t length = spans.is_prompt || batch == 1 ? std::max(given, spans.queries) : spans.queries;
    CUELIGHT_TRY(expect_input_type(node, kPositionIds, "position_ids is", {DType::kInt64, {batch, length}}));
  }
  return Types{{DType::kInt64, {batch, KeySpan::kColumns}}, {DType::kInt64, {batch, spans.queries}}};
}

Result<Types> infer_append_to_cache(const NodeFacts& node) {
  using enum AppendToCache::Input;
  const DType dtype = node.input(kAdded).dtype;
  CUELIGHT_TRY(expect_input_dtype(node, kAdded, "a cache", {DType::kFloat32, DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_rank(node, kAdded, "the new rows", 3));
  CUELIGHT_ASSIGN(const Heads added, heads_of(node, kAdded, "heads"));
  CUELIGHT_TRY(
      expect_input_type(node, kSpans, "the spans are", {DType::kInt64, {added.batch, KeySpan::kColumns}}));
  if (node.has_input(kPast)) {
    CUELIGHT_TRY(expect_input_rank(node, kPast, "the past", 4));
    CUELIGHT_TRY(
        expect_input_type(node, kPast, "the past is",
                          {dtype, {added.batch, added.heads, node.input(kPast).shape[2], added.size}}));
  }
  CUELIGHT_ASSIGN(const int64_t rows, integer_attribute(node, "rows", 0, 0));
  return one_output(dtype, {added.batch, added.heads, rows, added.size});
}

Status check_cache_scales(const NodeFacts& node, int64_t numbers) {
  CUELIGHT_TRY(expect_input_dtype(node, 1, "the scales", {DType::kFloat32}));
  if (node.input(1).size() == 1 || node.input(1).size() == numbers) return {};
  return invalid("there are {} scales for {} numbers", node.input(1).size(), numbers);
}

Result<Types> infer_quantize_for_cache(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the new rows", {DType::kFloat32}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "the new rows", 3));
  const DType dtype = quantized_cache_type(node.attributes().integer("bits", 8));
  Shape shape = node.input(0).shape;
  CUELIGHT_TRY(check_cache_scales(node, shape[2]));
  if (shape[2] % numbers_per_element(dtype) != 0) return invalid("{} numbers make no pairs", shape[2]);
  shape[2] /= numbers_per_element(dtype);
  return one_output(dtype, std::move(shape));
}

Result<Types> infer_dequantize_cache(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "a quantised cache", {DType::kInt8, DType::kUint8}));
  CUELIGHT_TRY(expect_input_rank(node, 0, "a quantised cache", 4));
  Shape shape = node.input(0).shape;
  shape[3] *= numbers_per_element(node.input(0).dtype);
  CUELIGHT_TRY(check_cache_scales(node, shape[1] * shape[3]));
  return one_output(DType::kFloat32, std::move(shape));
}

}  // namespace

std::vector<Attribute> CacheSpans::attributes() const {
  return fields_as_attributes<CacheSpans>(*this, kCacheSpansFields);
}

Result<CacheSpans> cache_spans_of(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const CacheSpans spans, read_fields<CacheSpans>(node, kCacheSpansFields, kMaxTensorBytes));
  if (spans.sliding_window > spans.past_rows) {
    return invalid("local_window_size is {}, but the sliding cache has only {} rows", spans.sliding_window,
                   spans.past_rows);
  }
  return spans;
}

std::vector<Attribute> CacheChunks::attributes() const {
  return fields_as_attributes<CacheChunks>(*this, kCacheChunksFields);
}

Result<CacheChunks> cache_chunks_of(const NodeFacts& node) {
  return read_fields<CacheChunks>(node, kCacheChunksFields, INT64_MAX);
}

void add_key_value_cache_rules(Rules& rules) {
  rules.push_back({.name = AttendToCache::kName, .inputs = {4, 5}, .infer = infer_attend_to_cache});
  rules.push_back({.name = CacheChunks::kName, .inputs = {4, 4}, .infer = infer_attend_to_chunks});
  rules.push_back({.name = CacheChunks::kJoinName, .inputs = {2, 3}, .infer = infer_join_chunks});
  rules.push_back({.name = AppendToCache::kInPlaceName,
                   .inputs = {3, 3},
                   .infer = infer_append_in_place,
                   .overwritten_input = AppendToCache::kPast});
  rules.push_back(
      {.name = CacheSpans::kName, .inputs = {1, 4}, .outputs = {2, 2}, .infer = infer_cache_spans});
  for (const auto& field : kCacheSpansFields) rules.back().attributes.push_back({field.first, kInt});
  rules.push_back({.name = AppendToCache::kName,
                   .inputs = {2, 3},
                   .attributes = {{"evicts", kInt}, {"heads", kInt}, {"rows", kInt}},
                   .infer = infer_append_to_cache});
  rules.push_back({.name = kQuantizeForCache,
                   .inputs = {2, 2},
                   .attributes = {{"bits", kInt}},
                   .infer = infer_quantize_for_cache});
  rules.push_back({.name = kDequantizeCache, .inputs = {2, 2}, .infer = infer_dequantize_cache});
}

}  // namespace cuelight
