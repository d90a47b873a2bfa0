#pragma once

#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/compiler/scheduling/launch_graph.h"
#include "cuelight/runtime/plan/deadlock/find_splits.h"

namespace cuelight::test {

// Schedules a program as the actors do, with a plain call in place of each round of the deadlock loop.
inline Result<Schedule> schedule_program(const Plan& plan, Program program, const Target& target,
                                         const ScheduleLimits& limits) {
  CUELIGHT_ASSIGN(const ResolvedOptions resolved, resolve_options(*plan.graph, plan.options.schedule));
  CUELIGHT_ASSIGN(VerifiedPlacement verified, choose_placement(plan, resolved, program, target, limits));
  DeadlockLoop loop = begin_deadlock_loop(verified.placement);
  while (!loop.is_done()) {
    CUELIGHT_ASSIGN(const std::vector<Split> splits, find_splits(loop.graph()));
    CUELIGHT_TRY(loop.take(splits));
  }
  return finish_schedule(std::move(program), std::move(verified), loop);
}

}  // namespace cuelight::test
