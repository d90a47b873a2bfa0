#pragma once

#include "cuelight/runtime/ops/expansion.h"

// For an operator that is, or starts with, one of ONNX's under another name.

namespace cuelight {

// What ONNX's operator `op` gives for the node's attributes and its first inputs.
Result<Types> infer_as(std::string_view op, const NodeFacts& node);
// Adds that operator, with as many of the node's inputs as it takes and the attributes that it knows.
ValueId add_as(std::string_view op, const NodeFacts& node, Expansion& expansion);

// Likewise, for the operator that has the node's name without its domain.
Result<Types> infer_as_namesake(const NodeFacts& node);
Status expand_as_namesake(const NodeFacts& node, Expansion& expansion);

}  // namespace cuelight
