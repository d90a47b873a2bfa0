#pragma once

#include "cuelight/runtime/compiler/typing.h"

namespace cuelight {

// Computes any node that has passed check_graph by itself, as a step of its own would: from host tensors in
// ONNX's layout. An omitted input is empty, and so is an omitted output's
// tensor. The result of a view shares its input's bytes. Errors name the node.
Result<std::vector<Tensor>> evaluate_node(const Node& node, std::span<const std::optional<Tensor>> inputs,
                                          Rounding rounding, const Evaluate& evaluate);

// The same for a node that is typed already, and has the data of its inputs unless it needs none. The caller
// names the node.
Result<std::vector<Tensor>> evaluate_typed(const OpRule& rule, const NodeFacts& node, const Typing& typing,
                                           const Evaluate& evaluate);
bool needs_no_data(const OpRule& rule, const Types& outputs);

// As Cast does. A tensor whose bytes are right already is not copied.
Result<Tensor> cast_tensor(const Tensor& tensor, DType dtype, const Evaluate& evaluate);
// Casts a tensor, or each one of a sequence, to the type that `retype` gives for its own: rounded or
// unrounded.
Result<Tensor> cast_value(const Tensor& value, DType (*retype)(DType), const Evaluate& evaluate);

}  // namespace cuelight
