#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// A Transpose's `perm`, or the reversal that it means without one.
std::vector<int64_t> transpose_permutation(const NodeFacts& node);

// DepthToSpace and SpaceToDepth transpose their input, seen as a tensor of six axes.
struct BlockShuffle {
  Shape input;
  std::vector<int64_t> permutation;
  Shape output;  // With four axes again.
};
Result<BlockShuffle> block_shuffle(const NodeFacts& node);

}  // namespace cuelight
