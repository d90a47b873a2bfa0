#pragma once

#include "cuelight/messages/result.h"
#include "cuelight/runtime/plan/task_graph.h"

namespace cuelight {

// The device's side of the deadlock loop. No splits means that no order of launches can stall the graph.
// An error names what makes the graph invalid; nothing in it is trusted.
Result<std::vector<Split>> find_splits(const TaskGraph& graph);

}  // namespace cuelight
