#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cuelight/runtime/graph/graph.h"

// Options that change what a model takes and gives.

namespace cuelight {

// Narrows the inputs' sizes by a text such as "x:1,3,-1,1~512;y:1". With `for_gears`, a size that it leaves
// open must be open in the model.
Status restrict_input_shapes(Graph& graph, std::string_view text, bool for_gears = false);
// In the order of such a text.
std::vector<std::string_view> named_inputs(std::string_view text);

// Makes the named tensors the outputs, if any are named.
Status select_outputs(Graph& graph, std::span<const std::string> names);

}  // namespace cuelight
