#pragma once

#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

constexpr size_t kMostGears = 100;  // As in CANN. Each costs a schedule at every load.

// Whether the graph's inputs take the gear's shapes.
Status check_gear(const Graph& graph, const Gear& gear);

}  // namespace cuelight
