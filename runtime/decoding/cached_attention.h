#pragma once

#include "cuelight/runtime/plan/program.h"

namespace cuelight {

// A fused attention or an Attention node, of one query for each head, whose keys and values are each a
// Concat's result.
struct CachedAttention {
  std::vector<NodeId> nodes;
  NodeId main = kNoNode;  // The Softmax, or the operator.
  ValueId queries = kNoValue, mask = kNoValue, zero = kNoValue, result = kNoValue;
  NodeId keys = kNoNode, values = kNoNode;  // The Concats. Each of their heads serves a run of the queries'.
  Shape result_shape;
  float scale = 1;

  bool operator==(const CachedAttention&) const = default;
};

// All those of a program, for caches that have so many rows with the new one.
std::vector<CachedAttention> find_cached_attentions(const Program& program, int64_t rows);

}  // namespace cuelight
