#pragma once

#include "cuelight/runtime/compiler/typing.h"

// ONNX's ordinary operators on strings. Each string is replaced by an int64, the operator's own rule and
// kernel run on those, and the results are turned back into strings.

namespace cuelight {

// For a node that is not interpreted: whether that output holds strings if one of its inputs does.
bool passes_strings_on(const Node& node, size_t output);
bool is_cast_to_strings(const Node& node);

// Any node that is not interpreted, with the data of all its inputs, whether or not they are strings. A rule
// that has `on_host` and is not among the ordinary ones gets the strings themselves. The caller names the
// node.
Result<std::vector<Tensor>> compute_between_stages(const NodeFacts& node, Rounding rounding,
                                                   const Evaluate& evaluate, const StopCheck& stop_check);

}  // namespace cuelight
