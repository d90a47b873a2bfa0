#include "cuelight/runtime/plan/deadlock/blockers.h"

#include <algorithm>
#include <utility>

namespace cuelight::deadlock {
namespace {

// These bound the time spent on one launch. Past them the check assumes the worst, which is safe.
constexpr Index kMaxWaitsExamined = 16;  // In a window.
constexpr int kMaxSecondLooks = 8;       // At waits that the sum over all windows would blame.

}  // namespace

Blockers::Blockers(const LinkedGraph& graph, const HappensBefore& time, std::span<const Index> order,
                   std::function<CoreCounts(Index)> held)
    : device_(graph.given.device), chain_count_(graph.stream_count()), time_(time), held_(std::move(held)) {
  for (const Index node : order) {
    if (!graph.is_wait(node)) continue;
    const Wait wait{node, time.arrival(node), time.end(graph.links[node].notify)};
    if (holds_cores(wait) && !time.precedes(wait.notify, wait.arrival)) waits_.push_back(wait);
  }
  std::ranges::sort(waits_, {},
                    [](const Wait& wait) { return std::pair(wait.arrival.chain, wait.arrival.tick); });

  std::vector<CoreCounts> cores(waits_.size());
  for (Index i = 0; i < waits_.size(); ++i) {
    if (i == 0 || waits_[i].arrival.chain != waits_[i - 1].arrival.chain) chains_.push_back({i, i});
    ++chains_.back().end;
    cores[i] = held_(waits_[i].node);
  }
  held_at_first_ = decltype(held_at_first_)(cores);
  most_in_.resize(chains_.size());
  windows_.resize(chain_count_ * chains_.size());
  rewind();
}

void Blockers::rewind() {
  auto window = windows_.begin();
  for (Index chain = 0; chain < chain_count_; ++chain) {
    for (const Range waits : chains_) *window++ = {waits.begin, waits.begin};
  }
}

void Blockers::check(Timestamp start, CoreCounts demand, const std::function<void(Index)>& blame) {
  if (demand == CoreCounts{}) return;
  const auto can_block = [&](const Wait& wait) {
    return !time_.precedes(wait.notify, start) && holds_cores(wait);
  };
  const std::span<Range> windows(windows_.data() + start.chain * chains_.size(), chains_.size());
  dependents_.clear();
  for (Index i = 0; i < windows.size(); ++i) {
    auto& [begin, end] = windows[i];
    while (end < chains_[i].end && !time_.precedes(start, waits_[end].arrival)) ++end;
    while (begin < end && !can_block(waits_[begin])) ++begin;
    if (begin == end) continue;
    // Only the last can depend on the launch, which precedes the arrival at every wait after such a one.
    const Wait& last = waits_[end - 1];
    if (time_.precedes(start, last.notify) && holds_cores(last)) dependents_.push_back(i);
  }
  for (const Pool pool : kPools) {
    if (demand.*pool > 0 && !dependents_.empty())
      blame_until_it_fits({start, windows, pool, demand.*pool}, blame);
  }
}

void Blockers::blame_until_it_fits(const Need& need, const std::function<void(Index)>& blame) {
  int64_t spare = device_.*need.pool - need.cores;
  for (Index i = 0; i < need.windows.size(); ++i) {
    most_in_[i] = most_held(need, need.windows[i]);
    spare -= most_in_[i];
  }
  if (spare >= 0) return;

  const auto last_in = [&](Index window) -> const Wait& { return waits_[need.windows[window].end - 1]; };
  const auto width = [&](Index window) { return held_(last_in(window).node).*need.pool; };
  // The widest first: without it, the others may fit.
  std::ranges::sort(dependents_, {}, [&](Index window) { return std::pair(-width(window), window); });
  int second_looks = 0;
  for (const Index window : dependents_) {
    int& most = most_in_[window];
    if (!holds_cores(last_in(window)) || width(window) <= spare + most) continue;
    if (second_looks++ < kMaxSecondLooks && fits_beside(need, window)) continue;
    blame(last_in(window).node);
    spare += most;
    most = most_held(need, need.windows[window]);
    spare -= most;
  }
}

bool Blockers::fits_beside(const Need& need, Index dependent) const {
  const Wait& wait = waits_[need.windows[dependent].end - 1];
  int64_t spare = int64_t{device_.*need.pool} - need.cores - held_(wait.node).*need.pool;
  for (Index i = 0; i < need.windows.size() && spare >= 0; ++i) {
    if (i != dependent && most_in_[i] > 0) spare -= most_held(need, need.windows[i], &wait);
  }
  return spare >= 0;
}

int Blockers::most_held(const Need& need, Range window, const Wait* beside) const {
  const Index examined_end = std::min(window.end, window.begin + kMaxWaitsExamined);
  int most = held_at_first_.over(examined_end, window.end).*need.pool;
  for (Index i = window.begin; i < examined_end; ++i) {
    const Wait& wait = waits_[i];
    if (time_.precedes(wait.notify, need.start) || (beside && !can_block_beside(wait, *beside))) continue;
    most = std::max(most, held_(wait.node).*need.pool);
  }
  return most;
}

bool Blockers::can_block_beside(const Wait& wait, const Wait& other) const {
  if (time_.precedes(wait.notify, other.arrival)) return false;
  const CoreCounts a = held_(wait.node);
  const CoreCounts b = held_(other.node);
  return a.cube <= device_.cube - b.cube && a.vector <= device_.vector - b.vector;
}

}  // namespace cuelight::deadlock
