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

struct Deal {
  Score score;
  std::vector<Assignment> assignments;
};

using HostOrder = std::vector<size_t>;

// The best deal to the hosts in this order. extend(cost, host, stretch) is the cost with one more part, or
// kRefused.
template <class Extend>
Deal best_deal(const Stretches& stretches, const HostOrder& order, Extend extend) {
  const uint32_t count = stretches.group_count();
  std::vector<Score> scores(count + 1);  // Of dealing that many groups to the hosts so far.
  scores[0] = {0, 0};
  std::vector<std::vector<uint32_t>> begins(order.size(), std::vector<uint32_t>(count + 1));
  for (size_t turn = 0; turn < order.size(); ++turn) {
    std::vector<Score> next(count + 1);
    for (uint32_t begin = 0; begin <= count; ++begin) {
      const Score before = scores[begin];
      if (!before.is_possible()) continue;
      const auto offer = [&](uint32_t end, Score score) {
        if (!score.is_possible() || !(score < next[end])) return;
        next[end] = score;
        begins[turn][end] = begin;
      };
      offer(begin, {before.idle_hosts + 1, before.cost});
      for (uint32_t end = begin + 1; end <= count; ++end)
        offer(end, {before.idle_hosts, extend(before.cost, order[turn], stretches.at(begin, end))});
    }
    scores = std::move(next);
  }

  Deal deal{scores[count]};
  uint32_t end = deal.score.is_possible() ? count : 0;
  for (size_t turn = order.size(); end > 0; end = begins[turn][end]) {
    --turn;
    if (begins[turn][end] < end) deal.assignments.push_back({order[turn], begins[turn][end], end});
  }
  std::ranges::reverse(deal.assignments);
  return deal;
}

double stage_nanoseconds(const Host& host, const Stretch& stretch) {
  if (stretch.memory_bytes > host.room_bytes) return kRefused;
  return stretch.nanoseconds / std::max(host.cores, 1) +
         static_cast<double>(stretch.link_bytes) / kLinkBytesPerNanosecond;
}

// The memory of each part, where the largest is as small as can be.
std::vector<size_t> even_needs(const Stretches& stretches, const HostOrder& order) {
  const Deal deal = best_deal(stretches, order, [](double most, size_t, const Stretch& stretch) {
    return std::max(most, static_cast<double>(stretch.memory_bytes));
  });
  std::vector<size_t> needs;
  needs.reserve(deal.assignments.size());
  for (const Assignment& part : deal.assignments)
    needs.push_back(stretches.at(part.begin, part.end).memory_bytes);
  return needs;
}

// The roomiest first, the roomiest last, and the roomiest where the need is greatest.
std::vector<HostOrder> orders_by_room(HostOrder order, std::span<const Host> hosts,
                                      std::vector<size_t> needs) {
  needs.resize(order.size());
  std::vector<size_t> turns = order;
  std::ranges::stable_sort(turns, std::greater(), [&](size_t turn) { return needs[turn]; });
  std::ranges::stable_sort(order, std::greater(), [&](size_t host) { return hosts[host].room_bytes; });
  HostOrder matched(order.size());
  for (size_t rank = 0; rank < order.size(); ++rank) matched[turns[rank]] = order[rank];
  return {order, {order.rbegin(), order.rend()}, matched};
}

Failure does_not_fit(const Stretches& stretches, std::span<const Host> hosts,
                     const std::vector<size_t>& needs) {
  std::string needed = mebibytes_text(stretches.at(0, stretches.group_count()).memory_bytes);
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

Result<std::vector<Assignment>> balance(const Stretches& stretches, std::span<const Host> hosts) {
  const auto score_of = [&](const HostOrder& order) {
    return best_deal(stretches, order,
                     [&](double slowest, size_t host, const Stretch& stretch) {
                       return std::max(slowest, stage_nanoseconds(hosts[host], stretch));
                     })
        .score;
  };
  HostOrder order(hosts.size());
  std::iota(order.begin(), order.end(), 0);
  Score best = score_of(order);

  if (best.idle_hosts > hosts.size() - std::min<size_t>(hosts.size(), stretches.group_count())) {
    const std::vector<size_t> needs = even_needs(stretches, order);
    for (const HostOrder& other : orders_by_room(order, hosts, needs)) {
      const Score score = score_of(other);
      if (!(score < best)) continue;
      best = score;
      order = other;
    }
    if (!best.is_possible()) return does_not_fit(stretches, hosts, needs);
  }

  const double slowest = best.cost * kNearlyAsFast + 1;
  return best_deal(stretches, order,
                   [&](double bytes, size_t host, const Stretch& stretch) {
                     const double load = stage_nanoseconds(hosts[host], stretch) / slowest;
                     // The square is less than a byte, and lets the more even of two equal cuts win.
                     return load > 1 ? kRefused
                                     : bytes + static_cast<double>(stretch.link_bytes) + load * load;
                   })
      .assignments;
}

}  // namespace cuelight
