#include "cuelight/runtime/ops/movement/slice_concat_pad.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight {
namespace {

// |value|, which for the lowest int64 only an unsigned type holds.
uint64_t magnitude(int64_t value) { return value < 0 ? -static_cast<uint64_t>(value) : value; }

SlicedAxis slice_axis(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {};
  // Exporters write an open end as the largest integer, whichever way the step goes.
  if (end == INT32_MAX || end == INT64_MAX) end = step > 0 ? size : INT64_MIN;
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  const int64_t distance = step > 0 ? end - start : start - end;
  if (distance <= 0) return {};
  const auto count = static_cast<int64_t>((distance - 1) / magnitude(step) + 1);
  return {.start = start, .step = count > 1 ? step : 1, .count = count};
}

Result<Types> infer_slice(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const std::vector<SlicedAxis> axes, sliced_axes(node));
  Shape shape(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) shape[axis] = axes[axis].count;
  return one_output(node.input(0).dtype, std::move(shape));
}

bool alike_but_on(const Shape& a, const Shape& b, int64_t axis) {
  return a.size() == b.size() && std::equal(a.begin(), a.begin() + axis, b.begin()) &&
         std::equal(a.begin() + axis + 1, a.end(), b.begin() + axis + 1);
}

Result<Types> infer_concat(const NodeFacts& node) {
  std::vector<const TensorType*> parts(node.input_count());
  for (size_t index = 0; index < parts.size(); ++index) parts[index] = &node.input(index);
  CUELIGHT_ASSIGN(TensorType type, joined_type(parts, node.attributes().integer("axis", 0), "input"));
  return one_output(type.dtype, std::move(type.shape));
}

Result<Types> infer_split(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, 0));
  CUELIGHT_ASSIGN(Shape sizes, listed_integers(node, "split", 1));
  const int64_t total = node.input(0).shape[axis];
  const int64_t parts = std::ssize(node.node().outputs);
  if (const int64_t stated = node.attributes().integer("num_outputs", parts); stated != parts) {
    return invalid("num_outputs is {}, but the node has {} outputs", stated, parts);
  }
  if (sizes.empty()) {
    sizes.assign(parts, ceil_div(total, parts));
    if (node.opset() >= 18) sizes.back() = total - sizes.back() * (parts - 1);
  }
  const auto misfit = [&] {
    return invalid("an axis of size {} cannot be split into {} outputs of sizes {}", total, parts,
                   to_string(sizes));
  };
  if (std::ssize(sizes) != parts) return misfit();
  Types types(parts, node.input(0));
  int64_t left = total;
  for (int64_t part = 0; part < parts; ++part) {
    if (sizes[part] < 0 || sizes[part] > left) return misfit();
    types[part].shape[axis] = sizes[part];
    left -= sizes[part];
  }
  if (left != 0) return misfit();
  return types;
}

Result<PaddedAxis> pad_axis(int64_t size, int64_t before, int64_t after, PadMode mode) {
  if (magnitude(before) > kMaxTensorBytes || magnitude(after) > kMaxTensorBytes ||
      size + before + after < 0) {
    return invalid("an axis of size {} cannot be padded by {} and {}", size, before, after);
  }
  PaddedAxis axis{.cropped = std::max<int64_t>(-before, 0), .size = size + before + after};
  axis.kept = std::max<int64_t>(size - axis.cropped + std::min<int64_t>(after, 0), 0);
  axis.before = std::clamp<int64_t>(before, 0, axis.size);
  if (mode != PadMode::kConstant && axis.kept == 0 && axis.size > 0) {
    return invalid("an axis with no elements left can be padded only with a constant");
  }
  return axis;
}

PadPlan without_padding(const Shape& shape, PadMode mode) {
  PadPlan plan{.mode = mode};
  plan.axes.reserve(shape.size());
  for (const int64_t size : shape) plan.axes.push_back({.kept = size, .size = size});
  return plan;
}

Result<PadPlan> centered_plan(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(const Shape sizes, constant_integers(node, 1));
  CUELIGHT_ASSIGN(const Shape axes,
                  axes_or_first(node.attributes().integers("axes"), input.rank(), input.rank()));
  if (sizes.size() != axes.size() || std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    return invalid("the shape {} must have a size for each of the axes {}", to_string(sizes),
                   to_string(axes));
  }
  PadPlan plan = without_padding(input.shape, PadMode::kConstant);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t size = input.shape[axes[index]];
    const int64_t growth = sizes[index] - size;
    CUELIGHT_ASSIGN(plan.axes[axes[index]], pad_axis(size, growth / 2, growth - growth / 2, plan.mode));
  }
  return plan;
}

Result<Types> infer_pad(const NodeFacts& node) {
  CUELIGHT_TRY(expect_same_dtype(node, 2, 0));
  CUELIGHT_TRY(expect_one_element(node, {2}));
  CUELIGHT_ASSIGN(const PadPlan plan, pad_plan(node));
  Shape shape(plan.axes.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = plan.axes[axis].size;
  return one_output(node.input(0).dtype, std::move(shape));
}

}  // namespace

Result<TensorType> joined_type(std::span<const TensorType* const> parts, int64_t axis,
                               std::string_view role) {
  // The first part that has elements sets the other axes; failing that, the first of the highest rank.
  auto leader = std::ranges::find_if(parts, [](const TensorType* part) { return part->size() > 0; });
  if (leader == parts.end()) leader = std::ranges::max_element(parts, {}, &TensorType::rank);
  const int64_t rank = (*leader)->rank();
  CUELIGHT_ASSIGN(axis, normalize_axis(axis, rank));
  const auto length = [&](const TensorType* part) { return part->rank() == rank ? part->shape[axis] : 0; };
  const auto has_room = [&](const TensorType* part) {
    return std::ranges::count(part->shape, 0) == (length(part) == 0 ? 1 : 0);
  };
  if ((*leader)->size() == 0 && has_room(*leader)) {
    // No part would fill the room that its other axes make.
    const auto longer = std::ranges::find_if(parts, [&](const TensorType* part) { return length(part) > 0; });
    if (longer != parts.end()) leader = longer;
  }
  TensorType joined = **leader;
  int64_t total = 0;
  for (size_t index = 0; index < parts.size(); ++index) {
    const TensorType& part = *parts[index];
    const bool leaves_no_gap = part.size() == 0 && (length(&part) == 0 || !has_room(*leader));
    if (part.dtype != joined.dtype || !(leaves_no_gap || alike_but_on(part.shape, joined.shape, axis))) {
      return invalid("{} {} is {}, but {} {} is {}, and they may differ only on axis {}", role, index,
                     to_string(part), role, leader - parts.begin(), to_string(joined), axis);
    }
    total = std::min(total + length(&part), kMaxTensorBytes + 1);
  }
  joined.shape[axis] = total;
  return joined;
}

Result<std::vector<SlicedAxis>> sliced_axes(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(const Shape starts, listed_integers(node, "starts", 1));
  CUELIGHT_ASSIGN(const Shape ends, listed_integers(node, "ends", 2));
  CUELIGHT_ASSIGN(Shape axes, listed_integers(node, "axes", 3));
  CUELIGHT_ASSIGN(const Shape steps, listed_integers(node, "steps", 4));
  if (starts.empty() && !node.has_input(1)) return invalid("no starts are given");
  CUELIGHT_ASSIGN(axes, axes_or_first(std::move(axes), std::ssize(starts), input.rank()));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      (!steps.empty() && steps.size() != starts.size())) {
    return invalid("starts {}, ends {}, axes {} and steps {} differ in length", to_string(starts),
                   to_string(ends), to_string(axes), to_string(steps));
  }
  std::vector<SlicedAxis> sliced(input.shape.size());
  for (size_t axis = 0; axis < sliced.size(); ++axis) sliced[axis].count = input.shape[axis];
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t step = steps.empty() ? 1 : steps[index];
    if (step == 0) return invalid("the step on axis {} is 0", axes[index]);
    sliced[axes[index]] = slice_axis(input.shape[axes[index]], starts[index], ends[index], step);
  }
  return sliced;
}

Result<PadPlan> pad_plan(const NodeFacts& node) {
  if (node.node().op == "CenterCropPad") return centered_plan(node);
  const TensorType& input = node.input(0);
  CUELIGHT_ASSIGN(const size_t mode, exact_choice(node, "mode", {"constant", "reflect", "edge", "wrap"}));
  CUELIGHT_ASSIGN(const Shape pads, listed_integers(node, "pads", 1));
  CUELIGHT_ASSIGN(Shape axes, listed_integers(node, "axes", 3));
  CUELIGHT_ASSIGN(axes, axes_or_first(std::move(axes), pads.empty() && node.has_input(3) ? 0 : input.rank(),
                                      input.rank()));
  if (pads.size() != 2 * axes.size()) {
    return invalid("pads has {} elements, but {} axes need {}", pads.size(), axes.size(), 2 * axes.size());
  }
  PadPlan plan = without_padding(input.shape, static_cast<PadMode>(mode));
  for (size_t index = 0; index < axes.size(); ++index) {
    CUELIGHT_ASSIGN(plan.axes[axes[index]],
                    pad_axis(input.shape[axes[index]], pads[index], pads[axes.size() + index], plan.mode));
  }
  return plan;
}

void add_slice_concat_pad_rules(Rules& rules) {
  rules.push_back({.name = "Slice",
                   .inputs = {1, 5},
                   .attributes = {{"starts", kInts}, {"ends", kInts}, {"axes", kInts}},
                   .infer = infer_slice,
                   .shape_inputs = {1, 2, 3, 4}});
  rules.push_back({.name = "Concat",
                   .since = 4,
                   .inputs = {1, kVariadic},
                   .attributes = {{"axis", kInt, true}},
                   .infer = infer_concat,
                   .layout = LayoutUse::kAny});
  rules.push_back({.name = "Split",
                   .since = 2,
                   .inputs = {1, 2},
                   .outputs = {1, kVariadic},
                   .attributes = {{"axis", kInt}, {"split", kInts}, {"num_outputs", kInt}},
                   .infer = infer_split,
                   .shape_inputs = {1},
                   .layout = LayoutUse::kAny});
  rules.push_back({.name = "Pad",
                   .since = 2,
                   .inputs = {1, 4},
                   .attributes = {{"mode", kString}, {"pads", kInts}, {"value", kFloat}},
                   .infer = infer_pad,
                   .shape_inputs = {1, 3}});
  rules.push_back({.name = "CenterCropPad",
                   .since = 18,
                   .inputs = {2, 2},
                   .attributes = {{"axes", kInts}},
                   .infer = infer_pad,
                   .shape_inputs = {1}});
}

}  // namespace cuelight
