#pragma once

#include "cuelight/runtime/ops/transformer/heads.h"

namespace cuelight {

// A node of RotaryEmbedding, ONNX's or com.microsoft's.
struct Rotary {
  struct Inputs {
    size_t cosines, sines, positions;
  };

  Inputs at;
  Heads x;
  int64_t pairs = 0;  // Of elements that are rotated in each head.
  bool is_interleaved = false;
  // By [batch, length]: into the positions, or without them into the rows of the caches.
  Shape token_strides;
  bool counts_from_one_position = false;  // The only position given is that of each sample's first token.
  bool takes_negative_positions = false;  // They count from the end of the caches.
};

Result<Rotary> rotary_node(const NodeFacts& node);

}  // namespace cuelight
