#pragma once

#include "cuelight/runtime/ops/transformer/heads.h"

namespace cuelight {

// A node of LinearAttention: ONNX's, com.microsoft's or kRaggedName. Its update rule shows in which of the
// decay and beta it has. Each head of values has a state. Outside ONNX's, several may share a head of keys or
// of queries.
struct LinearAttentionNode {
  // With kOffsets, the inputs have one sample, which holds sequences that start and end at these tokens. A
  // third output, shaped like the values, is what each token adds to the state for its key.
  static constexpr std::string_view kRaggedName = "cuelight.RaggedLinearAttention";
  enum Input : uint8_t { kQueries, kKeys, kValues, kPastState, kDecay, kBeta, kOffsets };

  Heads queries, keys, values;
  std::optional<Heads> decay;  // Of size 1, or the keys'.
  std::optional<Heads> beta;   // Of size 1. Heads that share it are 0 apart.
  float scale = 1;
  int64_t sequences = 0;

  int64_t output_heads() const { return std::max(queries.heads, values.heads); }
};

Result<LinearAttentionNode> linear_attention_node(const NodeFacts& node);

}  // namespace cuelight
