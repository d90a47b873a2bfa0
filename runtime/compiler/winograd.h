#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Whether the CPU may compute this node, whose filters have that shape, by Winograd's method. It chooses by
// the number of pixels in the whole batch.
inline bool may_take_winograd(const Node& node, const Shape& filters) {
  const auto ends_with_two = [](const Shape& sizes, int64_t size) {
    return sizes.size() >= 2 && sizes.back() == size && sizes[sizes.size() - 2] == size;
  };
  return node.op == "Conv" && node.attributes.integer("group", 1) == 1 && filters.size() >= 4 &&
         ends_with_two(filters, 3) && element_count(std::span(filters).subspan(2)) == 3 * 3 &&
         ends_with_two(node.attributes.integers("strides", {1, 1}), 1);
}

}  // namespace cuelight
