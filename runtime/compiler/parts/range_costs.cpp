#include "cuelight/runtime/compiler/parts/range_costs.h"

#include <numeric>

namespace cuelight {
namespace {

// Cut c lies just before group c. A tensor is carried over the cuts from `first` to `last`, to the group at
// `last`. It comes from the caller or the weights if `first` is 0, and goes to the caller if `last` is the
// end.
struct Hop {
  ValueId value;
  uint32_t origin;  // The `first` of the tensor's first hop.
  uint32_t first;
  uint32_t last;
};

// Calls visit(hop) for the way of each tensor from its source to the first group that reads it, and from
// there to each next one.
template <class Visit>
void for_each_hop(const Graph& graph, const Grouping& groups, Visit visit) {
  Table<ValueId, uint32_t> origin(graph.values.size());
  Table<ValueId, uint32_t> reached(graph.values.size());
  const auto carry = [&](ValueId value, uint32_t group) {
    if (value == kNoValue || reached[value] > group) return;
    visit(Hop{value, origin[value], reached[value], group});
    reached[value] = group + 1;
  };
  for (const NodeId id : graph.nodes.ids()) {
    for (const ValueId output : graph.nodes[id].outputs) {
      if (output != kNoValue) origin[output] = reached[output] = groups.group_of[id] + 1;
    }
  }
  for (const GraphPort& output : graph.outputs) carry(output.value, 0);  // The first part passes inputs on.
  const Table<ValueId, ValueId> holders = first_holders(graph);
  for (const std::vector<NodeId>& members : members_of(groups)) {
    for (const NodeId id : members) {
      for (const ValueId input : graph.nodes[id].inputs) {
        if (input != kNoValue) carry(holders[input], groups.group_of[id]);
      }
    }
  }
  for (const GraphPort& output : graph.outputs) {
    origin[output.value] = std::max(origin[output.value], 1U);
    carry(output.value, groups.count);
  }
}

// For each cut, the share of the amounts that lies before it.
std::vector<double> shares_before(const std::vector<double>& amounts) {
  std::vector<double> shares(amounts.size() + 1);
  std::partial_sum(amounts.begin(), amounts.end(), shares.begin() + 1);
  const double total = std::max(shares.back(), 1.0);
  for (double& share : shares) share /= total;
  return shares;
}

std::vector<double> group_nanoseconds(const Costs& costs, const Grouping& groups) {
  std::vector<double> nanoseconds(groups.count);
  for (const NodeId id : groups.group_of.ids()) nanoseconds[groups.group_of[id]] += costs.nanoseconds[id];
  return nanoseconds;
}

}  // namespace

Grouping coarsen(const Graph& graph, const Costs& costs, Grouping groups, size_t most) {
  if (groups.count <= most) return groups;
  std::vector<double> weights(groups.count);
  std::vector<size_t> crossing(groups.count + 2);
  for_each_hop(graph, groups, [&](const Hop& hop) {
    if (hop.origin == 0) {
      weights[hop.last] += static_cast<double>(resident_bytes(graph.values[hop.value]));
    } else {
      crossing[hop.first] += costs.bytes[hop.value];
      crossing[hop.last + 1] -= costs.bytes[hop.value];
    }
  });
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  const std::vector<double> computed = shares_before(group_nanoseconds(costs, groups));
  const std::vector<double> weighed = shares_before(weights);
  std::vector<uint32_t> best_cuts(most);  // In each of that many equal sections of the model; 0 for none.
  for (uint32_t cut = 1; cut < groups.count; ++cut) {
    const double progress = (computed[cut] + weighed[cut] + static_cast<double>(cut) / groups.count) / 3;
    uint32_t& best = best_cuts[static_cast<size_t>(progress * static_cast<double>(most))];
    if (best == 0 || crossing[cut] < crossing[best]) best = cut;
  }

  std::vector<uint32_t> merged(groups.count);
  for (const uint32_t cut : best_cuts) merged[cut] = cut > 0;
  std::partial_sum(merged.begin(), merged.end(), merged.begin());
  for (uint32_t& group : groups.group_of) group = merged[group];
  groups.count = merged.back() + 1;
  return groups;
}

RangeCosts::RangeCosts(const Graph& graph, const Costs& costs, const Grouping& groups)
    : count_(groups.count), table_(index(count_ + 2, 0)) {
  // The ranges that a hop concerns form rectangles in the table. Only their corners are marked, with sizes
  // that wrap around, and sums along both axes then fill them in.
  struct Range {
    uint32_t first, last;
  };
  const auto add = [&](Range begins, Range ends, size_t RangeCost::*field, size_t bytes) {
    table_[index(begins.first, ends.first)].*field += bytes;
    table_[index(begins.first, ends.last + 1)].*field -= bytes;
    table_[index(begins.last + 1, ends.first)].*field -= bytes;
    table_[index(begins.last + 1, ends.last + 1)].*field += bytes;
  };
  for_each_hop(graph, groups, [&](const Hop& hop) {
    const Value& value = graph.values[hop.value];
    const size_t bytes = costs.bytes[hop.value];
    const Range cuts{hop.first, hop.last};
    const Range later_ends{hop.last + 1, count_};
    if (value.constant) {
      add(cuts, later_ends, &RangeCost::memory_bytes, resident_bytes(value));
    } else {
      add(cuts, later_ends, &RangeCost::link_bytes, bytes);
    }
    if (hop.origin > 0) add({0, hop.origin - 1}, cuts, &RangeCost::link_bytes, bytes);
  });
  for (const size_t stride : {index(0, 1), index(1, 0)}) {
    for (size_t at = stride; at < table_.size(); ++at) {
      table_[at].link_bytes += table_[at - stride].link_bytes;
      table_[at].memory_bytes += table_[at - stride].memory_bytes;
    }
  }

  const std::vector<double> nanoseconds = group_nanoseconds(costs, groups);
  std::vector<size_t> arenas(count_);
  for (const NodeId id : graph.nodes.ids())
    arenas[groups.group_of[id]] = std::max(arenas[groups.group_of[id]], costs.arena_bytes[id]);
  for (uint32_t begin = 0; begin < count_; ++begin) {
    size_t arena = 0;
    for (uint32_t last = begin; last < count_; ++last) {
      RangeCost& range = table_[index(begin, last + 1)];
      arena = std::max(arena, arenas[last]);
      range.nanoseconds = at(begin, last).nanoseconds + nanoseconds[last];
      range.memory_bytes += range.link_bytes + arena;
    }
  }
}

}  // namespace cuelight
