#pragma once

#include "cuelight/runtime/ops/transformer/heads.h"

namespace cuelight {

// ONNX's Attention with what the layers of com.microsoft need besides:
// - Queries may have three axes where keys and values have four.
// - With the attribute "packed_widths", those three lie side by side in the last axis of one tensor. The past
//   is then one tensor [2, batch, heads, length, size] of keys and values, and so is the present.
// - With the attribute "window", a query sees only that many keys, up to its own.
// - The input kSpans has a KeySpan for each sample. Hidden scores are then shown as zeros.
// - The input kSinks has a score for each head, which takes part in each softmax and has no value.
constexpr std::string_view kLayerAttention = "cuelight.LayerAttention";

// Where a sample's tokens lie in a cache of keys or values. It is a row of an int64 tensor.
struct KeySpan {
  static constexpr int64_t kColumns = 7;

  int64_t earlier;  // The keys before the first query's own.
  int64_t keys;     // Those after them are padding.
  int64_t queries;  // Likewise.
  int64_t kept;     // The rows of the past that the cache starts with.
  int64_t added;    // The new rows that follow them.
  int64_t evicted;  // The first rows of the cache, which a sliding window leaves out of the present.
  int64_t rows;     // If positive, each head has so many in memory, whatever the cache's type says.

  int64_t rows_or(int64_t typed) const { return rows > 0 ? rows : typed; }
};
static_assert(sizeof(KeySpan) == KeySpan::kColumns * sizeof(int64_t));

// A node of ONNX's Attention operator, or of kLayerAttention.
struct AttentionNode {
  enum Input : uint8_t {
    kQueries,
    kKeys,
    kValues,
    kMask,
    kPastKeys,
    kPastValues,
    kKeyCounts,
    kSpans,
    kSinks
  };
  enum Output : uint8_t { kResult, kPresentKeys, kPresentValues, kScores };
  // When the scores are written out, as qk_matmul_output_mode numbers it.
  enum class Stage : uint8_t { kScaled, kCapped, kMasked, kWeights };

  Heads queries, keys, values;
  Heads past_keys, past_values;  // Of length 0 where there is no past.
  int64_t masked_keys = 0;       // The mask hides the keys past these, by being short.
  Shape mask_strides;            // By [batch, heads, queries, keys].
  double scale = 1;
  float softcap = 0;  // Unless positive, there is none.
  int64_t window = INT64_MAX;
  bool is_causal = false;
  bool is_packed = false;
  Stage scores_stage = Stage::kScaled;

  int64_t all_keys() const { return past_keys.length + keys.length; }
};

Result<AttentionNode> attention_node(const NodeFacts& node);

}  // namespace cuelight
