#pragma once

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/compiler/parts/stretches.h"

namespace cuelight {

// A stretch, and the host that gets it.
struct Assignment {
  size_t host = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Deals out all the groups in order, to as many hosts as have room for some, so that the slowest is quickest.
// The error says how much room is needed.
Result<std::vector<Assignment>> balance(const Stretches& stretches, std::span<const Host> hosts);

}  // namespace cuelight
