#pragma once

#include "cuelight/runtime/plan/clocks.h"

namespace cuelight {

// Gives each buffer of the arena its offset, reusing the bytes of those whose every use is sure to have
// ended.
Status lay_out_arena(const Program& program, const Clocks& clocks, Placement& placement);

}  // namespace cuelight
