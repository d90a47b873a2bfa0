#pragma once

#include "cuelight/runtime/ops/common/operands.h"

namespace cuelight {

// An omitted input passes.
inline Status expect_input_shape(const NodeFacts& node, size_t input, std::string_view name,
                                 const Shape& shape) {
  if (!node.has_input(input) || node.input(input).shape == shape) return {};
  return invalid("{} has shape {}, and must have {}", name, to_string(node.input(input).shape),
                 to_string(shape));
}

inline Status expect_input_rank(const NodeFacts& node, size_t input, std::string_view name, int64_t rank) {
  if (node.input(input).rank() == rank) return {};
  return invalid("{} has shape {}, and must have {} axes", name, to_string(node.input(input).shape), rank);
}

// Each of these inputs that is present is float32 or float64, whatever the others are.
inline Status expect_each_real(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (!node.has_input(input)) continue;
    const DType dtype = node.input(input).dtype;
    if (dtype != DType::kFloat32 && dtype != DType::kFloat64)
      return unsupported("{} inputs are not supported", name_of(dtype));
  }
  return {};
}

// Likewise, and they have the first input's type.
inline Status expect_reals_like_first(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  CUELIGHT_TRY(expect_each_real(node, {0}));
  for (const size_t input : inputs) {
    if (node.has_input(input)) CUELIGHT_TRY(expect_same_dtype(node, input, 0));
  }
  return {};
}

// An attribute that names a floating type by ONNX's number.
inline Result<DType> precision_attribute(const NodeFacts& node, std::string_view name) {
  const int64_t number = node.attributes().integer(name, 1);
  const std::optional<DType> dtype = dtype_from_onnx(number);
  if (!dtype || !is_floating(*dtype)) return invalid("{} {} is no floating type", name, number);
  return *dtype;
}

}  // namespace cuelight
