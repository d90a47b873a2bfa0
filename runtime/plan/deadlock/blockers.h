#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cuelight/runtime/plan/deadlock/footprint.h"
#include "cuelight/runtime/plan/deadlock/happens_before.h"
#include "cuelight/runtime/plan/deadlock/range_tree.h"

namespace cuelight::deadlock {

// The waits at which a scope can block, and which of them can starve a launch.
//
// In a stalled run, all who hold cores are scopes at a wait, at most one from each chain. Going back from any
// such wait's notify leads to a launch that is ready and does not fit. For every one of these waits,
//   - the launch does not precede the arrival at it, since the launch has not started;
//   - its notify precedes neither the launch, which is ready, nor the arrival at another of them;
//   - its scope fits on the device beside that of any other.
// So a wait is blamed if a launch that precedes its notify does not fit beside it and the widest wait of each
// other chain that meets those conditions. Then every wait that holds cores in a stall is blamed.
class Blockers {
 public:
  // `held` gives the cores that a wait's scope keeps there. Its answers may change, also in `blame`.
  Blockers(const LinkedGraph& graph, const HappensBefore& time, std::span<const Index> order,
           std::function<CoreCounts(Index)> held);

  // Launches must be shown in an order in which they can start. rewind() begins anew.
  void check(Timestamp start, CoreCounts demand, const std::function<void(Index wait)>& blame);
  void rewind();

 private:
  struct Wait {
    Index node;
    Timestamp arrival;
    Timestamp notify;
  };
  // Of waits_.
  struct Range {
    Index begin = 0;
    Index end = 0;
  };
  // A launch, and one of the pools that it needs.
  struct Need {
    Timestamp start;
    std::span<const Range> windows;
    Pool pool;
    int cores;
  };

  bool holds_cores(const Wait& wait) const { return held_(wait.node) != CoreCounts{}; }
  void blame_until_it_fits(const Need& need, const std::function<void(Index)>& blame);
  bool fits_beside(const Need& need, Index dependent) const;
  int most_held(const Need& need, Range window, const Wait* beside = nullptr) const;
  bool can_block_beside(const Wait& wait, const Wait& other) const;

  CoreCounts device_;
  Index chain_count_;
  const HappensBefore& time_;
  std::function<CoreCounts(Index)> held_;
  std::vector<Wait> waits_;                      // By chain, and in its order.
  std::vector<Range> chains_;                    // Those that have any.
  RangeTree<CoreCounts, widest> held_at_first_;  // At each of waits_.
  // For the latest launch of every chain, and each of chains_: the waits that can block while it is ready lie
  // in this range. Both ends only move forward.
  std::vector<Range> windows_;

  // Of the launch in hand.
  std::vector<Index> dependents_;  // The windows whose last wait has a notify that it precedes.
  std::vector<int> most_in_;       // The most cores held in each window.
};

}  // namespace cuelight::deadlock
