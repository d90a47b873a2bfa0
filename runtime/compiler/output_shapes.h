#pragma once

#include "cuelight/runtime/compiler/typing.h"

namespace cuelight {

// The graph's outputs, with what their declarations leave open filled in where it can be. Rules know only
// whole shapes, so this tries inputs from a few elements to a million on each open axis. A size that is the
// same in all trials is taken as fixed, and one that always equals a symbol's gets that symbol.
std::vector<Port> infer_output_ports(const Graph& graph, Rounding rounding, const Evaluate& evaluate);

}  // namespace cuelight
