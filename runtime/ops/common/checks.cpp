#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {

Result<int64_t> normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return invalid("axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Result<Shape> broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != *size && other != 1)
      return invalid("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    ++size;
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](int64_t a, int64_t b) { return a == b || a == 1; });
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape strides = strides_of(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Shape permuted(const Shape& items, std::span<const int64_t> permutation) {
  Shape result;
  result.reserve(permutation.size());
  for (const int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

Result<std::vector<int64_t>> constant_integers(const NodeFacts& node, size_t input) {
  const Tensor& tensor = *node.constant(input);
  const auto widened = [](auto values) { return std::vector<int64_t>(values.begin(), values.end()); };
  if (tensor.dtype() == DType::kInt64) return widened(tensor.values<int64_t>());
  if (tensor.dtype() == DType::kInt32) return widened(tensor.values<int32_t>());
  return invalid("input {} must hold int64, not {}", input, name_of(tensor.dtype()));
}

}  // namespace cuelight
