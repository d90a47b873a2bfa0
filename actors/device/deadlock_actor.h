#pragma once

#include "cuelight/actors/system/services.h"
#include "cuelight/runtime/plan/deadlock/deadlock_loop.h"

namespace cuelight {

// Spawns an actor that takes the loop through its rounds with `device`, and then calls `done` in a handler.
void run_deadlock_loop(RunId run, DeadlockLoop loop, const ActorRef& device, const Services& services,
                       std::function<void(Result<DeadlockLoop>)> done);

}  // namespace cuelight
