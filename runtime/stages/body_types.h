#pragma once

#include "cuelight/runtime/compiler/typing.h"

namespace cuelight {

// Empty for what is no tensor, or has a type that only a run can tell.
using MaybeFacts = std::vector<std::optional<Fact>>;
using FactOf = std::function<std::optional<Fact>(ValueId)>;

// The outputs that the body of a Loop or Scan would have in its first iteration, for one that has none.
// `outer` gives the values of the graphs around the body.
MaybeFacts infer_first_iteration(const Graph& graph, const Node& loop, const FactOf& outer, Rounding rounding,
                                 const Evaluate& evaluate);

}  // namespace cuelight
