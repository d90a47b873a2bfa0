#pragma once

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/compiler/parts/range_costs.h"

namespace cuelight {

// A range of groups, and the host that gets it.
struct Assignment {
  size_t host = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Assigns all the groups in order, to as many hosts as have memory for some, so that the slowest is quickest.
// The error says how much memory is needed.
Result<std::vector<Assignment>> balance(const RangeCosts& ranges, std::span<const Host> hosts);

}  // namespace cuelight
