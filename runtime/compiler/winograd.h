#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Whether the CPU may compute this node, whose filters have that shape, by Winograd's method. It chooses by
// the number of pixels in the whole batch.
inline bool may_take_winograd(const Node& node, const Shape& filters) {
  return node.op == "Conv" && node.attributes.integer("group", 1) == 1 &&
         Shape(filters.begin() + 2, filters.end()) == Shape{3, 3} &&
         node.attributes.integers("strides", {1, 1}) == Shape{1, 1};
}

}  // namespace cuelight
