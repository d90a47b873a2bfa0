
#include <cmath>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// The sizes that a Shape node reports.
std::span<const int64_t> reported_sizes(const NodeFacts& node) {
  const int64_t rank = node.input(0).rank();
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t axis = node.attributes().integer(name, otherwise);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return std::span(node.input(0).shape).subspan(start, std::max(bound("end", rank), start) - start);
}

Result<Types> infer_shape(const NodeFacts& node) {
  return one_output(DType::kInt64, {std::ssize(reported_sizes(node))});
}

Result<Tensor> shape_tensor(const NodeFacts& node) {
  const std::span<const int64_t> sizes = reported_sizes(node);
  return Tensor::copy_of({DType::kInt64, {std::ssize(sizes)}}, std::as_bytes(sizes));
}

Result<Types> infer_size(const NodeFacts&) { return one_output(DType::kInt64, {}); }

Result<Tensor> size_tensor(const NodeFacts& node) { return Tensor::of<int64_t>({}, {node.input(0).size()}); }

Result<Types> infer_constant_of_shape(const NodeFacts& node) {
  const Tensor* value = node.attributes().find<Tensor>("value");
  if (value && value->size() != 1) return invalid("'value' must have one element");
  CUELIGHT_ASSIGN(Shape shape, constant_integers(node, 0));
  return one_output(value ? value->dtype() : DType::kFloat32, std::move(shape));
}

// The length of a Range, which may be far past what a tensor can hold.
double range_length(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  if (start.dtype() == DType::kInt64) {
    const __int128 distance = __int128{limit.values<int64_t>()[0]} - start.values<int64_t>()[0];
    const int64_t step = delta.values<int64_t>()[0];
    const __int128 length = (distance + step - (step > 0 ? 1 : -1)) / step;
    return static_cast<double>(length);
  }
  return std::ceil((limit.as_double(0) - start.as_double(0)) / delta.as_double(0));
}

Result<Types> infer_range(const NodeFacts& node) {
  using enum DType;
  CUELIGHT_TRY(expect_inputs(node, {kFloat32, kFloat64, kFloat16, kBfloat16, kInt16, kInt32, kInt64}));
  CUELIGHT_TRY(expect_one_element(node, {0, 1, 2}));
  if (node.constant(2)->as_double(0) == 0) return invalid("delta is 0");
  const double length = range_length(*node.constant(0), *node.constant(1), *node.constant(2));
  if (std::isnan(length) || length > kMaxTensorBytes) {
    return invalid("a range of {} elements does not fit in a tensor", length);
  }
  return one_output(node.input(0).dtype, {static_cast<int64_t>(std::max(length, 0.0))});
}

Result<Types> infer_expand(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const Shape wanted, constant_integers(node, 1));
  CUELIGHT_ASSIGN(Shape shape, broadcast(node.input(0).shape, wanted));
  return one_output(node.input(0).dtype, std::move(shape));
}

Result<Types> infer_tile(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const Shape repeats, constant_integers(node, 1));
  Shape shape = node.input(0).shape;
  bool fits = repeats.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits = repeats[axis] >= 0 && !__builtin_mul_overflow(shape[axis], repeats[axis], &shape[axis]);
  }
  if (!fits) return invalid("{} cannot be tiled by {}", to_string(node.input(0).shape), to_string(repeats));
  return one_output(node.input(0).dtype, std::move(shape));
}

}  // namespace

void add_shape_rules(Rules& rules) {
  rules.push_back({.name = "Shape",
                   .attributes = {{"start", kInt}, {"end", kInt}},
                   .infer = infer_shape,
                   .from_types = shape_tensor});
  rules.push_back({.name = "Size", .infer = infer_size, .from_types = size_tensor});
  rules.push_back({.name = "ConstantOfShape",
                   .since = 9,
                   .attributes = {{"value", kTensor}},
                   .infer = infer_constant_of_shape,
                   .shape_inputs = {0}});
  rules.push_back({.name = "Range",
                   .since = 11,
                   .inputs = {3, 3},
                   .attributes = {{"stash_type", kInt}},
                   .infer = infer_range,
                   .shape_inputs = {0, 1, 2}});
  rules.push_back(
      {.name = "Expand", .since = 8, .inputs = {2, 2}, .infer = infer_expand, .shape_inputs = {1}});
  rules.push_back({.name = "Tile", .since = 6, .inputs = {2, 2}, .infer = infer_tile, .shape_inputs = {1}});
}

}  // namespace cuelight
