#pragma once

#include <bitset>

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

using AxisSet = std::bitset<kMaxRank>;

// The axes that a Reduce node, an ArgMax or an ArgMin folds.
Result<AxisSet> reduced_axes(const NodeFacts& node);

}  // namespace cuelight
