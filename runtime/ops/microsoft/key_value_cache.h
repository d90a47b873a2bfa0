#pragma once

#include "cuelight/runtime/ops/rule.h"

// The inner operators that keep GroupQueryAttention's caches, which are [batch, heads, rows, size].

namespace cuelight {

// Works out where each sample's tokens go. Its outputs are a KeySpan for each sample, and the tokens'
// positions for a rotation as int64 [batch, queries].
struct CacheSpans {
  static constexpr std::string_view kName = "cuelight.CacheSpans";
  enum Input : uint8_t { kLastKeys, kQueryCounts, kPositionIds };  // seqlens_k, query_seqlens, position_ids.

  int64_t queries = 0;
  int64_t new_rows = 0;  // As many, or none if the past has the queries' keys already.
  int64_t past_rows = 0;
  int64_t most_keys = 0;       // Of a sample, with those that have been evicted.
  int64_t sliding_window = 0;  // If positive, the present has past_rows rows, and at least this many stay.
  int64_t is_prompt = 0;       // The past is to be ignored, and samples may be padded at their ends.

  std::vector<Attribute> attributes() const;
};
Result<CacheSpans> cache_spans_of(const NodeFacts& node);

// Makes a cache of "rows" rows for "heads" heads: the kept rows of the past, the added rows, and then zeros.
// If it "evicts", it starts after the evicted rows.
struct AppendToCache {
  static constexpr std::string_view kName = "cuelight.AppendToCache";
  enum Input : uint8_t { kAdded, kSpans, kPast };  // The first is [batch, length, heads * size].
};

// A quantised cache has int8 numbers, or uint8 pairs of 4-bit numbers plus 8, the first in the low half. Both
// operators take the data and the scales: one, or one for each of a token's numbers.
constexpr std::string_view kQuantizeForCache =
    "cuelight.QuantizeForCache";  // Of rows to add, to "bits" bits.
constexpr std::string_view kDequantizeCache = "cuelight.DequantizeCache";

constexpr DType quantized_cache_type(int64_t bits) { return bits == 4 ? DType::kUint8 : DType::kInt8; }
constexpr int64_t numbers_per_element(DType cache) { return cache == DType::kUint8 ? 2 : 1; }

void add_key_value_cache_rules(Rules& rules);

}  // namespace cuelight
