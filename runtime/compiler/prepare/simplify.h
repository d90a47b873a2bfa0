#pragma once

#include "cuelight/runtime/compiler/typing.h"
#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// Computes what follows from the weights alone, and drops the nodes and weights that no output needs.
// With `keeps_integers`, weights stay quantised where fusion will multiply by them as integers.
Status simplify(Graph& graph, const Evaluate& evaluate, Rounding rounding = Rounding::kAtOutputs,
                bool keeps_integers = false);

}  // namespace cuelight
