#pragma once

#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/plan/clocks.h"

namespace cuelight {

// Groups the steps, which have their streams and cores, into launches: the labelled scopes, and on each
// stream one automatic scope of the rest, each cut where it must be or where that is of use.
Status form_launches(const Program& program, const ResolvedOptions& resolved, const Clocks& clocks,
                     Placement& placement);

}  // namespace cuelight
