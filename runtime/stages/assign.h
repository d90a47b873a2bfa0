#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Numbers the stages of the main graph and of each body, and marks the values that decide a shape.
//
// The nodes of one odd number are scheduled together for a device, once the shapes of their inputs are known.
// Those of an even number run one by one in between: control flow, sequences, operators such as NonZero,
// and all that read or write strings or maps. Each node gets the earliest number that it can have. The graph
// has no node that its outputs do not need.
void assign_stages(Graph& graph);

inline bool is_on_device(const Node& node) { return node.stage % 2 == 1; }
// If not, one schedule serves a whole run.
bool has_stages(const Graph& graph);

}  // namespace cuelight
