#pragma once

#include "cuelight/runtime/plan/task_graph.h"

namespace cuelight::test {

// Tries every order of launches, for graphs of up to 64 of them. A scope with no footprint stalls too.
// This is the reference for the deadlock check, so it shares no code with it.
bool can_stall(const TaskGraph& graph);

}  // namespace cuelight::test
