#pragma once

#include <utility>

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The axes [first, second) among whose elements a Hardmax picks one.
Result<std::pair<int64_t, int64_t>> hardmax_axes(const NodeFacts& node);

}  // namespace cuelight
