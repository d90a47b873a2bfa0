#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Lets each classifier with string labels run on a device. Its labels become 0, 1, ..., which it writes to
// "<output>/index", and a LabelEncoder named "<node>/labels" turns those into the strings. The graph has
// passed check_graph.
void split_string_labels(Graph& graph);

}  // namespace cuelight
