#pragma once

#include <span>
#include <vector>

#include "cuelight/runtime/plan/deadlock/launches.h"

namespace cuelight::deadlock {

// Launches that begin on one stream run one after another, so all that happens in them forms one chain.
struct Timestamp {
  Index chain = 0;  // That stream.
  Index tick = 0;   // Counts the chain's timestamps, from 1.
  Index clock = 0;  // Shared along the chain until it learns something of another.
};

// What comes before what in every run, by vector clocks. It describes the launches as they were when it was
// made.
class HappensBefore {
 public:
  // `order` is one in which the nodes can run.
  HappensBefore(const LinkedGraph& graph, const Launches& launches, std::span<const Index> order);

  // When the node's turn comes: its launch has started, and the earlier members have ended.
  Timestamp arrival(Index node) const { return arrivals_[node]; }
  Timestamp end(Index node) const { return ends_[node]; }

  // A timestamp precedes itself.
  bool precedes(Timestamp a, Timestamp b) const {
    return a.tick <= (a.chain == b.chain ? b.tick : clocks_[b.clock * chains_ + a.chain]);
  }

 private:
  void follow(Timestamp& timestamp, Timestamp earlier, Index first_own_clock);
  Index clock_count() const { return static_cast<Index>(clocks_.size() / chains_); }

  size_t chains_;
  std::vector<Index> clocks_;  // A row for each clock: the last tick of every other chain that precedes it.
  std::vector<Timestamp> arrivals_;
  std::vector<Timestamp> ends_;
};

}  // namespace cuelight::deadlock
