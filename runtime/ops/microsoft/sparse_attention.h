#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Turns the layouts of SparseAttention into the inputs attention_bias and seqlens_k of GroupQueryAttention.
// The bias is [batch, "heads", "queries", "keys"], for blocks of "block" tokens.
struct SparseBias {
  static constexpr std::string_view kName = "cuelight.SparseBias";
  enum Input : uint8_t { kRowStarts, kColumns, kKeyCounts };
};

void add_sparse_attention_rules(Rules& rules);

}  // namespace cuelight
