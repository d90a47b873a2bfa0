#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Turns the int32 mask of an attention layer into what is added to its scores: float32 [batch, 1, rows,
// keys]. The mask is one of:
//   [batch] or [3 * batch + 2]   it starts with the number of each sample's open keys
//   [2 * batch]                  the end of each sample's open keys, and then the first of them
//   [batch, keys]                positive for an open key
//   [batch, queries, keys]       likewise, for each query
struct KeyMask {
  static constexpr std::string_view kName = "cuelight.KeyMask";

  int64_t batch = 0, queries = 0, keys = 0;
  float filter = 0;  // For a key that is not open.
  // If there are any, the keys before the first query's own. Keys after a query's own then get the lowest
  // float, except for the last query, which ONNX Runtime lets see all of them.
  std::optional<int64_t> earlier;

  Status check(const TensorType& mask, std::string_view name) const;
  std::vector<Attribute> attributes() const;
};

Result<KeyMask> key_mask_of(const NodeFacts& node);

void add_key_mask_rules(Rules& rules);

}  // namespace cuelight
