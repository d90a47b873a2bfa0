#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Of subgraphs and calls of functions. Exporters stay under 10, and each level takes stack.
constexpr int kMaxNesting = 64;

// A part of a model learns the types of the tensors from earlier parts only when they arrive.
enum class InputTypes : uint8_t { kDeclared, kMayBeOpen };

// All that can be checked without shapes, for a graph from any source: ids are in range, each value is
// defined once and before its uses, none is read outside its body, and each node fits its operator's rule.
// Unsupported operators are reported together.
Status check_graph(const Graph& graph, InputTypes input_types = InputTypes::kDeclared);
// Of that, only the ports and the constants.
Status check_types(const Graph& graph, InputTypes input_types);

}  // namespace cuelight
