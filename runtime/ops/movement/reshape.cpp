#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Result<Types> infer_identity(const NodeFacts& node) { return Types{node.input(0)}; }

// What the -1 of a shape stands for, if the other sizes hold a 0: those that are not 0 keep their product.
std::optional<int64_t> open_size_of_empty(const Shape& from, const Shape& to) {
  int64_t size = 1;
  for (const int64_t own : from) {
    if (__builtin_mul_overflow(size, std::max<int64_t>(own, 1), &size)) return std::nullopt;
  }
  for (const int64_t other : to) {
    if (other > 0 && std::exchange(size, size / other) % other != 0) return std::nullopt;
  }
  return size;
}

Result<Types> infer_reshape(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(Shape shape, constant_integers(node, 1));
  const auto misfit = [&] {
    return invalid("{} cannot be reshaped to {}", to_string(input.shape),
                   to_string(*constant_integers(node, 1)));
  };
  const bool zero_copies = node.attributes().integer("allowzero", 0) == 0;
  int64_t* open = nullptr;
  int64_t known = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && zero_copies) {
      if (axis >= input.shape.size()) return misfit();
      shape[axis] = input.shape[axis];
    }
    if (shape[axis] == -1 && !open) {
      open = &shape[axis];
    } else if (shape[axis] < 0 || __builtin_mul_overflow(known, shape[axis], &known)) {
      return misfit();
    }
  }
  if (open && known == 0) {
    const std::optional<int64_t> size = open_size_of_empty(input.shape, shape);
    if (zero_copies || !size) return misfit();
    *open = *size;
  } else if (open) {
    *open = input.size() / known;
    known *= *open;
  }
  if (known != input.size()) return misfit();
  return one_output(input.dtype, std::move(shape));
}

Result<Types> infer_flatten(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  int64_t axis = node.attributes().integer("axis", 1);
  if (axis != input.rank()) {
    CUELIGHT_ASSIGN(axis, normalize_axis(axis, input.rank()));
  }
  return one_output(input.dtype,
                    {size_between(input.shape, 0, axis), size_between(input.shape, axis, input.rank())});
}

Result<Types> infer_squeeze(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(Shape axes, listed_integers(node, "axes", 1));
  for (int64_t& axis : axes) {
    CUELIGHT_ASSIGN(axis, normalize_axis(axis, input.rank()));
  }
  Shape shape;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    const int64_t size = input.shape[axis];
    if (axes.empty() ? size != 1 : std::count(axes.begin(), axes.end(), axis) == 0) {
      shape.push_back(size);
    } else if (size != 1) {
      return invalid("axis {} of {} cannot be squeezed: its size is not 1", axis, to_string(input.shape));
    }
  }
  return one_output(input.dtype, std::move(shape));
}

Result<Types> infer_unsqueeze(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(Shape axes, listed_integers(node, "axes", 1));
  if (node.attributes().all.empty() && !node.has_input(1)) return invalid("no axes are given");
  if (axes.size() > kMaxRank)
    return invalid("{} axes are listed, and the limit is {}", axes.size(), kMaxRank);
  const int64_t rank = input.rank() + std::ssize(axes);
  CUELIGHT_ASSIGN(axes, distinct_axes(std::move(axes), rank));
  Shape shape(rank, 1);
  auto size = input.shape.begin();
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) shape[axis] = *size++;
  }
  return one_output(input.dtype, std::move(shape));
}

}  // namespace

void add_reshape_rules(Rules& rules) {
  const auto add = [&](OpRule rule) {
    rule.is_view = true;
    rules.push_back(std::move(rule));
  };
  add({.name = "Identity", .infer = infer_identity, .layout = LayoutUse::kAny});
  add({.name = "Reshape",
       .since = 5,
       .inputs = {2, 2},
       .attributes = {{"allowzero", kInt}},
       .infer = infer_reshape,
       .shape_inputs = {1}});
  add({.name = "Flatten", .attributes = {{"axis", kInt}}, .infer = infer_flatten});
  for (const std::string_view name : {"Squeeze", "Unsqueeze"}) {
    add({.name = name,
         .inputs = {1, 2},
         .attributes = {{"axes", kInts}},
         .infer = name == "Squeeze" ? infer_squeeze : infer_unsqueeze,
         .shape_inputs = {1}});
  }
}

}  // namespace cuelight
