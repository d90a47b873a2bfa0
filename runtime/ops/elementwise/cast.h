#pragma once

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {

// From the attributes of Cast, CastLike or QuantizeLinear.
inline Result<NarrowRounding> narrow_rounding_of(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const size_t mode, exact_choice(node, "round_mode", {"up", "down", "nearest"}));
  return NarrowRounding{node.attributes().integer("saturate", 1) != 0,
                        static_cast<NarrowRounding::Mode>(mode)};
}

}  // namespace cuelight
