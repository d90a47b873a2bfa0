#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// A node of which each column of the output follows from that column's weights alone, with the same bits
// whichever other columns are computed beside it. A convolution's columns are its filters.
struct DivisibleProduct {
  struct Weight {
    size_t slot = 0;
    int64_t axis = 0;  // Its size there is a multiple of the columns.
  };

  int64_t columns = 0;
  std::vector<Weight> weights;
  size_t input = 0;  // The operand that all columns read.
  // Of the fused step: the operands that may have a value for each column.
  std::vector<size_t> column_inputs;
  bool is_convolution = false;
  bool is_lookup = false;  // A Gather from a table.
};

std::optional<DivisibleProduct> divisible_product(const Graph& graph, const Node& node);

}  // namespace cuelight
