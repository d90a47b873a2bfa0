#include "cuelight/actors/cluster/latency.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace cuelight {
namespace {

// The first run of a size also makes its schedule, so it says little by itself.
constexpr size_t kLeastLatencySamples = 2;
// Their median ignores two hiccups, and follows a lasting change after three runs.
constexpr size_t kMostLatencySamples = 5;

}  // namespace

std::optional<Latency::Seconds> Latency::estimate(size_t bytes) const {
  for (auto next = samples_.upper_bound(std::bit_width(bytes)); next != samples_.begin();) {
    const std::deque<Seconds>& recent = (--next)->second;
    if (recent.size() < kLeastLatencySamples) continue;
    std::vector<Seconds> sorted(recent.begin(), recent.end());
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
  return std::nullopt;
}

void Latency::add(size_t bytes, Seconds sample) {
  std::deque<Seconds>& recent = samples_[std::bit_width(bytes)];
  if (recent.size() == kMostLatencySamples) recent.pop_front();
  recent.push_back(sample);
}

void Latency::replace(size_t bytes, Seconds sample) {
  samples_[std::bit_width(bytes)].assign(kLeastLatencySamples, sample);
}

}  // namespace cuelight
