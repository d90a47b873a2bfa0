#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Cuts each named output to its last row, as early in the graph as rows are independent. After folding, so
// that weights are constants.
Status keep_last_rows(Graph& graph, std::span<const std::string> outputs);

}  // namespace cuelight
