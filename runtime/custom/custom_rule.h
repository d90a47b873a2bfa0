#pragma once

#include "cuelight/runtime/custom/operator.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The rule owns the operator.
std::shared_ptr<const OpRule> make_custom_rule(CustomOperator op);

// Empty unless the value is an output of the graph, and is declared with one.
std::optional<DType> declared_dtype(const Graph& graph, ValueId value);
// Refuses an element type of a custom node's output that the model declares otherwise.
Status check_declared_output(const Graph& graph, const Node& node, size_t output, DType dtype);

}  // namespace cuelight
