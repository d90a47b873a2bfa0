#pragma once

#include "cuelight/actors/state.h"

namespace cuelight {

// Beside `bindings`.
Result<std::vector<StatePorts>> find_state_ports(const Graph& graph, std::span<const StateBinding> bindings,
                                                 const Runtime::State& runtime);

}  // namespace cuelight
