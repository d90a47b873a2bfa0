#include "cuelight/runtime/plan/deadlock/happens_before.h"

#include <algorithm>

namespace cuelight::deadlock {

HappensBefore::HappensBefore(const LinkedGraph& graph, const Launches& launches, std::span<const Index> order)
    : chains_(graph.stream_count()), clocks_(chains_), arrivals_(graph.size()), ends_(graph.size()) {
  std::vector<Timestamp> latest(chains_);
  for (Index chain = 0; chain < chains_; ++chain) latest[chain].chain = chain;

  for (const Index node : order) {
    const Index first = launches.first_with(node);
    Timestamp& now = latest[graph.links[first].stream];
    if (node == first) {
      ++now.tick;
      const Index first_own_clock = clock_count();
      const Launches::Slots launch = launches.of(node);
      for (Index slot = launch.begin; slot < launch.end; ++slot) {
        const Index previous = graph.links[launches.node_in(slot)].previous;
        if (previous == kNone || launches.first_with(previous) == first) continue;
        follow(now, ends_[launches.last_with(previous)], first_own_clock);
      }
    }
    arrivals_[node] = now;
    ++now.tick;
    if (graph.is_wait(node)) follow(now, ends_[graph.links[node].notify], clock_count());
    ends_[node] = now;
  }
}

// Clocks below `first_own_clock` belong to earlier timestamps too, and are copied before they change.
void HappensBefore::follow(Timestamp& timestamp, Timestamp earlier, Index first_own_clock) {
  if (precedes(earlier, timestamp)) return;
  const size_t old_row = timestamp.clock * chains_;
  if (timestamp.clock < first_own_clock) {
    timestamp.clock = clock_count();
    clocks_.resize(clocks_.size() + chains_);
  }
  const size_t row = timestamp.clock * chains_;
  const size_t earlier_row = earlier.clock * chains_;
  for (size_t chain = 0; chain < chains_; ++chain) {
    clocks_[row + chain] = std::max(clocks_[old_row + chain], clocks_[earlier_row + chain]);
  }
  clocks_[row + earlier.chain] = earlier.tick;
}

}  // namespace cuelight::deadlock
