#pragma once

#include <array>

#include "cuelight/runtime/ops/transformer/heads.h"

namespace cuelight {

// In MRotaryEmbedding a token has three positions: time, height and width. Each pair follows one of them.
struct RotarySections {
  std::array<int64_t, 3> pairs{};  // By position.
  bool take_turns = false;
  float scale = 1;  // Of the cosines and sines.

  int64_t position_of(int64_t pair) const {
    if (take_turns) return pair / 3 < pairs[pair % 3] ? pair % 3 : 0;
    return pair < pairs[0] ? 0 : pair < pairs[0] + pairs[1] ? 1 : 2;
  }
};

// A node of RotaryEmbedding, ONNX's or com.microsoft's, or of MRotaryEmbedding.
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
  std::optional<RotarySections> sections;
};

Result<Rotary> rotary_node(const NodeFacts& node);

}  // namespace cuelight
