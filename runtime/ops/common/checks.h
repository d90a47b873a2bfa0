#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// An axis in [-rank, rank), counted from the front.
Result<int64_t> normalize_axis(int64_t axis, int64_t rank);
// NumPy's broadcasting.
Result<Shape> broadcast(const Shape& a, const Shape& b);
// Whether `from` broadcasts to `to` without changing `to`.
bool broadcasts_to(const Shape& from, const Shape& to);
// In elements, row-major.
Shape strides_of(const Shape& shape);
// Strides that read `from` as if it had been broadcast to `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);
// result[i] = items[permutation[i]], as in Transpose.
Shape permuted(const Shape& items, std::span<const int64_t> permutation);

// The elements of one of the rule's shape_inputs, which must be int32 or int64.
Result<std::vector<int64_t>> constant_integers(const NodeFacts& node, size_t input);

}  // namespace cuelight
