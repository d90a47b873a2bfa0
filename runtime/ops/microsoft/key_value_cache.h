#pragma once

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/round_up.h"

// The inner operators that keep GroupQueryAttention's caches, which are [batch, heads, rows, size].

namespace cuelight {

// Works out where each sample's tokens go. Its outputs are a KeySpan for each sample, and the tokens'
// positions for a rotation as int64 [batch, queries].
struct CacheSpans {
  static constexpr std::string_view kName = "cuelight.CacheSpans";
  // seqlens_k, query_seqlens and position_ids. For caches that are written in place, the last has two int64:
  // total_sequence_length, and KeySpan::rows. `past_rows` and `most_keys` are then only bounds.
  enum Input : uint8_t { kLastKeys, kQueryCounts, kPositionIds, kLengths };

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
  // It writes only the added rows, into the past, which is then its output.
  static constexpr std::string_view kInPlaceName = "cuelight.AppendInPlace";
  enum Input : uint8_t { kAdded, kSpans, kPast };  // The first is [batch, length, heads * size].
};

// Attention for one query of each sample, in two steps. The first gives each head a result for each chunk of
// the keys, so that cores can share a head. The second joins those. Both have these fields as attributes,
// and the first also "scale" and "softcap".
struct CacheChunks {
  static constexpr std::string_view kName = "cuelight.AttendToChunks";
  static constexpr std::string_view kJoinName = "cuelight.JoinChunks";
  static constexpr int64_t kKeys = 128;  // Their keys and values fit the second-level cache many times.
  enum Input : uint8_t { kQueries, kKeyCache, kValueCache, kSpans };
  enum JoinInput : uint8_t { kResults, kJoinedSpans, kHeadSinks };

  int64_t heads = 0, key_heads = 0, size = 0, rows = 0;
  int64_t window = 0, is_causal = 0;

  int64_t chunks() const { return ceil_div(rows, kKeys); }
  int64_t result_size() const { return size + 2; }
  std::vector<Attribute> attributes() const;
};
Result<CacheChunks> cache_chunks_of(const NodeFacts& node);

// AttentionForm for one query of each head, with its bits, on caches that are written in place. The queries
// and the result are [batch, heads, size] in any shape; the attribute "shape" is the result's. The mask is
// [batch or 1, heads or 1, 1, the caches' bound].
struct AttendToCache {
  static constexpr std::string_view kName = "cuelight.AttendToCache";
  enum Input : uint8_t { kQueries, kKeyCache, kValueCache, kSpans, kMask };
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
