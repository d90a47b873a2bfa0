#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The axis that a CumSum or CumProd runs along, counted from the front.
Result<int64_t> cumulative_axis(const NodeFacts& node);

}  // namespace cuelight
