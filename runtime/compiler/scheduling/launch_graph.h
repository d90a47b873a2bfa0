#pragma once

#include "cuelight/runtime/plan/deadlock/deadlock_loop.h"
#include "cuelight/runtime/plan/schedule.h"

// Between a placement and the task graph that the deadlock loop works on.

namespace cuelight {

// A step's kernel has the step's id.
DeadlockLoop begin_deadlock_loop(const Placement& placement);

// Cuts the launches where the loop has cut their scopes.
void adopt_cuts(const TaskGraph& graph, Placement& placement);

}  // namespace cuelight
