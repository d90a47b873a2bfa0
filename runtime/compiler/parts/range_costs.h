#pragma once

#include "cuelight/runtime/compiler/parts/costs.h"
#include "cuelight/runtime/compiler/parts/node_groups.h"

namespace cuelight {

// Merges neighbours until at most about `most` groups are left, and at least a third as many. The cuts that
// it keeps are spread evenly over the computing, the weights and the groups, and are those that few bytes
// cross.
Grouping coarsen(const Graph& graph, const Costs& costs, Grouping groups, size_t most);

// What a run of consecutive groups would cost as one part.
struct RangeCost {
  double nanoseconds = 0;   // On one core.
  size_t link_bytes = 0;    // Received and sent by one run; a tensor that goes to several parts counts once.
  size_t memory_bytes = 0;  // Those, the weights and one arena.
};

// Every range of the groups. Takes time and memory by the square of their number.
class RangeCosts {
 public:
  RangeCosts(const Graph& graph, const Costs& costs, const Grouping& groups);

  uint32_t group_count() const { return count_; }
  const RangeCost& at(uint32_t begin, uint32_t end) const { return table_[index(begin, end)]; }

 private:
  size_t index(size_t begin, size_t end) const { return begin * (count_ + 2) + end; }

  uint32_t count_;
  std::vector<RangeCost> table_;
};

}  // namespace cuelight
