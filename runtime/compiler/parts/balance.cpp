#include "cuelight/runtime/compiler/parts/balance.h"

#include <limits>
#include <numeric>

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// What one core encrypts and sends, or receives and decrypts.
constexpr double kLinkBytesPerNanosecond = 0.6;
// The estimates are no better than this, so within it the cut with the fewest bytes wins.
constexpr double kNearlyAsFast = 1.02;
constexpr double kRefused = std::numeric_limits<double>::infinity();

struct Score {
  size_t idle_hosts = SIZE_MAX;
  double cost = kRefused;

  bool is_possible() const { return cost != kRefused; }
  bool operator<(const Score& other) const {
    return idle_hosts != other.idle_hosts ? idle_hosts < other.idle_hosts : cost < other.cost;
  }
};

struct Distribution {
  Score score;
  std::vector<Assignment> assignments;
};

using HostOrder = std::vector<size_t>;

// The best distribution to the hosts in this order. extend(cost, host, range) is the cost with one more part,
// or kRefused.
template <class Extend>
Distribution best_distribution(const RangeCosts& ranges, const HostOrder& order, Extend extend) {
  const uint32_t count = ranges.group_count();
  std::vector<Score> scores(count + 1);  // Of assigning that many groups to the hosts so far.
  scores[0] = {0, 0};
  std::vector<std::vector<uint32_t>> begins(order.size(), std::vector<uint32_t>(count + 1));
  for (size_t position = 0; position < order.size(); ++position) {
    std::vector<Score> next(count + 1);
    for (uint32_t begin = 0; begin <= count; ++begin) {
      const Score before = scores[begin];
      if (!before.is_possible()) continue;
      const auto offer = [&](uint32_t end, Score score) {
        if (!score.is_possible() || !(score < next[end])) return;
        next[end] = score;
        begins[position][end] = begin;
      };
      offer(begin, {before.idle_hosts + 1, before.cost});
      for (uint32_t end = begin + 1; end <= count; ++end)
        offer(end, {before.idle_hosts, extend(before.cost, order[position], ranges.at(begin, end))});
    }
    scores = std::move(next);
  }

  Distribution distribution{scores[count]};
  uint32_t end = distribution.score.is_possible() ? count : 0;
  for (size_t position = order.size(); end > 0; end = begins[position][end]) {
    --position;
    if (begins[position][end] < end)
      distribution.assignments.push_back({order[position], begins[position][end], end});
  }
  std::ranges::reverse(distribution.assignments);
  return distribution;
}

double stage_nanoseconds(const Host& host, const RangeCost& range) {
  if (range.memory_bytes > host.room_bytes) return kRefused;
  return range.nanoseconds / std::max(host.cores, 1) +
         static_cast<double>(range.link_bytes) / kLinkBytesPerNanosecond;
}

// The memory of each part, where the largest is as small as can be.
std::vector<size_t> even_needs(const RangeCosts& ranges, const HostOrder& order) {
  const Distribution distribution =
      best_distribution(ranges, order, [](double most, size_t, const RangeCost& range) {
        return std::max(most, static_cast<double>(range.memory_bytes));
      });
  std::vector<size_t> needs;
  needs.reserve(distribution.assignments.size());
  for (const Assignment& part : distribution.assignments)
    needs.push_back(ranges.at(part.begin, part.end).memory_bytes);
  return needs;
}

// The host with the most free memory first, last, and where the need is greatest.
std::vector<HostOrder> orders_by_memory(HostOrder order, std::span<const Host> hosts,
                                        std::vector<size_t> needs) {
  needs.resize(order.size());
  std::vector<size_t> positions = order;
  std::ranges::stable_sort(positions, std::greater(), [&](size_t position) { return needs[position]; });
  std::ranges::stable_sort(order, std::greater(), [&](size_t host) { return hosts[host].room_bytes; });
  HostOrder matched(order.size());
  for (size_t rank = 0; rank < order.size(); ++rank) matched[positions[rank]] = order[rank];
  return {order, {order.rbegin(), order.rend()}, matched};
}

Failure does_not_fit(const RangeCosts& ranges, std::span<const Host> hosts,
                     const std::vector<size_t>& needs) {
  std::string needed = mebibytes_text(ranges.at(0, ranges.group_count()).memory_bytes);
  if (needs.size() > 1) {
    needed += fmt::format(" in one piece, or {} for the largest of {} parts",
                          mebibytes_text(std::ranges::max(needs)), needs.size());
  }
  const Host& tightest = *std::ranges::min_element(hosts, {}, &Host::room_bytes);
  return unavailable("the model does not fit: it needs {}, and worker {} has room for {}; {}", needed,
                     printable(tightest.name), mebibytes_text(tightest.room_bytes),
                     needs.size() < hosts.size() ? "it cannot be cut finer, so raise the memory caps"
                                                 : "raise the memory caps, or split it over more workers");
}

}  // namespace

Result<std::vector<Assignment>> balance(const RangeCosts& ranges, std::span<const Host> hosts) {
  const auto score_of = [&](const HostOrder& order) {
    return best_distribution(ranges, order,
                             [&](double slowest, size_t host, const RangeCost& range) {
                               return std::max(slowest, stage_nanoseconds(hosts[host], range));
                             })
        .score;
  };
  HostOrder order(hosts.size());
  std::iota(order.begin(), order.end(), 0);
  Score best = score_of(order);

  if (best.idle_hosts > hosts.size() - std::min<size_t>(hosts.size(), ranges.group_count())) {
    const std::vector<size_t> needs = even_needs(ranges, order);
    for (const HostOrder& other : orders_by_memory(order, hosts, needs)) {
      const Score score = score_of(other);
      if (!(score < best)) continue;
      best = score;
      order = other;
    }
    if (!best.is_possible()) return does_not_fit(ranges, hosts, needs);
  }

  const double slowest = best.cost * kNearlyAsFast + 1;
  return best_distribution(ranges, order,
                           [&](double bytes, size_t host, const RangeCost& range) {
                             const double load = stage_nanoseconds(hosts[host], range) / slowest;
                             // The square is less than a byte, and lets the more even of two equal cuts win.
                             return load > 1 ? kRefused
                                             : bytes + static_cast<double>(range.link_bytes) + load * load;
                           })
      .assignments;
}

}  // namespace cuelight
