#pragma once

#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/clocks.h"

namespace cuelight {

// Puts the steps, which have their cores, on up to `limit` streams. Unless `regardless`, it uses more than
// one only where the cost model expects a clear gain.
void assign_streams(const Program& program, const Target& target, uint32_t limit, bool regardless,
                    Placement& placement);

// Gives each step a wait for each predecessor that its stream and its other waits do not imply. A stream
// that only feeds others also waits for them now and then, or its part of the arena would grow without end.
Clocks add_events(const Program& program, Placement& placement);

}  // namespace cuelight
