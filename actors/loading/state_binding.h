#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Beside `bindings`.
Result<std::vector<StatePorts>> find_state_ports(const Graph& graph, std::span<const StateBinding> bindings,
                                                 const Runtime::State& runtime);

}  // namespace cuelight
