#include "cuelight/runtime/plan/deadlock/find_splits.h"

#include "cuelight/runtime/plan/deadlock/cycles.h"
#include "cuelight/runtime/plan/deadlock/footprint.h"
#include "cuelight/runtime/plan/deadlock/starvation.h"

namespace cuelight {

// Each stage works on the pieces that the one before it left, so that one answer is usually enough.
Result<std::vector<Split>> find_splits(const TaskGraph& graph) {
  CUELIGHT_ASSIGN(const deadlock::LinkedGraph linked, deadlock::link(graph));
  deadlock::Launches launches(linked);
  deadlock::cut_for_footprints(linked, launches);
  CUELIGHT_ASSIGN(const std::vector<deadlock::Index> order, deadlock::cut_cycles(linked, launches));
  CUELIGHT_TRY(deadlock::exclude_starving_waits(linked, launches, order));
  return launches.splits();
}

}  // namespace cuelight
