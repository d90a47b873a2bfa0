#include "cuelight/runtime/ops/indexing/selection.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/indexing/on_host.h"

namespace cuelight {
namespace {

Result<Types> infer_top_k(const NodeFacts& node) {
  const int64_t* attribute = node.attributes().find<int64_t>("k");
  if (node.has_input(1) == (attribute != nullptr)) {
    return invalid("k must be given once: as an attribute before opset 10, and as an input from then on");
  }
  CUELIGHT_ASSIGN(const int64_t k, attribute ? Result<int64_t>(*attribute) : single_integer(node, 1, "k"));
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, -1));
  Shape shape = node.input(0).shape;
  if (k < 0 || k > shape[axis]) return invalid("k is {}, but axis {} has {} elements", k, axis, shape[axis]);
  shape[axis] = k;
  CUELIGHT_TRY(expect_number(node.input(0).dtype));
  return Types{{node.input(0).dtype, shape}, {DType::kInt64, shape}};
}

Result<Types> infer_hardmax(const NodeFacts& node) {
  CUELIGHT_TRY(hardmax_axes(node));
  CUELIGHT_TRY(expect_reals(node));
  return Types{node.input(0)};
}

Result<Types> infer_one_hot(const NodeFacts& node) {
  const TensorType& indices = node.input(0);
  if (!is_floating(indices.dtype)) CUELIGHT_TRY(expect_number(indices.dtype));
  if (node.input(1).size() != 1) return invalid("depth must have one element");
  if (node.input(2).size() != 2) return invalid("values must have two elements");
  const double depth = node.constant(1)->as_double(0);
  if (!(depth >= 0 && depth <= kMaxTensorBytes)) return invalid("no axis can have a depth of {}", depth);
  CUELIGHT_ASSIGN(const int64_t axis,
                  normalize_axis(node.attributes().integer("axis", -1), indices.rank() + 1));
  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, static_cast<int64_t>(depth));
  return one_output(node.input(2).dtype, std::move(shape));
}

Result<Types> infer_eye_like(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  if (input.rank() != 2) return invalid("the input has shape {}, but needs two axes", to_string(input.shape));
  CUELIGHT_ASSIGN(const DType dtype, element_type_attribute(node, "dtype", input.dtype));
  return one_output(dtype, input.shape);
}

// The input has an int64 for each of the batch's members.
Status expect_one_each(const NodeFacts& node, size_t input, std::string_view name, int64_t batch) {
  const TensorType wanted{DType::kInt64, {batch}};
  if (node.input(input) == wanted) return {};
  return invalid("{} is {}, but must be {}", name, to_string(node.input(input)), to_string(wanted));
}

Result<Types> infer_reverse_sequence(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  const int64_t batch_axis = node.attributes().integer("batch_axis", 1);
  const int64_t time_axis = node.attributes().integer("time_axis", 0);
  if (input.rank() < 2 || std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
    return invalid("batch_axis and time_axis must be the first two axes of the input, in either order");
  }
  CUELIGHT_TRY(expect_one_each(node, 1, "sequence_lens", input.shape[batch_axis]));
  return Types{input};
}

Result<Types> infer_tensor_scatter(const NodeFacts& node) {
  const TensorType& cache = node.input(0);
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, -2));
  if (axis == 0) return invalid("the sequence cannot lie along axis 0, which is the batch");
  TensorType grown = node.input(1);
  if (grown.rank() == cache.rank()) grown.shape[axis] = std::max(grown.shape[axis], cache.shape[axis]);
  if (grown != cache) {
    return invalid("an update of {} does not fit a cache of {} along axis {}", to_string(node.input(1)),
                   to_string(cache), axis);
  }
  const std::string mode = node.attributes().text("mode", "linear");
  if (mode != "linear" && mode != "circular") return invalid("'mode' must be 'linear' or 'circular'");
  if (node.has_input(2)) CUELIGHT_TRY(expect_one_each(node, 2, "write_indices", cache.shape[0]));
  return Types{cache};
}

}  // namespace

Result<std::pair<int64_t, int64_t>> hardmax_axes(const NodeFacts& node) {
  const bool flattens = node.opset() < 13;
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, flattens ? 1 : -1));
  return std::pair(axis, flattens ? node.input(0).rank() : axis + 1);
}

void add_selection_rules(Rules& rules) {
  using enum AttributeKind;
  rules.push_back({.name = "TopK",
                   .inputs = {1, 2},
                   .outputs = {2, 2},
                   .attributes = {{"axis", kInt}, {"k", kInt}, {"largest", kInt}, {"sorted", kInt}},
                   .infer = infer_top_k,
                   .shape_inputs = {1}});
  rules.push_back({.name = "Hardmax", .attributes = {{"axis", kInt}}, .infer = infer_hardmax});
  rules.push_back({.name = "OneHot",
                   .since = 9,
                   .inputs = {3, 3},
                   .attributes = {{"axis", kInt}},
                   .infer = infer_one_hot,
                   .shape_inputs = {1}});
  rules.push_back(
      {.name = "EyeLike", .since = 9, .attributes = {{"dtype", kInt}, {"k", kInt}}, .infer = infer_eye_like});
  rules.push_back({.name = "ReverseSequence",
                   .since = 10,
                   .inputs = {2, 2},
                   .attributes = {{"batch_axis", kInt}, {"time_axis", kInt}},
                   .infer = infer_reverse_sequence});
  rules.push_back({.name = "TensorScatter",
                   .since = 24,
                   .inputs = {2, 3},
                   .attributes = {{"axis", kInt}, {"mode", kString}},
                   .infer = infer_tensor_scatter});

  rules.push_back({.name = "NonZero", .since = 9, .on_host = find_non_zero});
  rules.push_back({.name = "Compress",
                   .since = 9,
                   .inputs = {2, 2},
                   .attributes = {{"axis", kInt}},
                   .on_host = compress_by_condition});
  rules.push_back({.name = "Unique",
                   .since = 11,
                   .outputs = {1, 4},
                   .attributes = {{"axis", kInt}, {"sorted", kInt}},
                   .on_host = find_unique});
  rules.push_back({.name = "NonMaxSuppression",
                   .since = 10,
                   .inputs = {2, 5},
                   .attributes = {{"center_point_box", kInt}},
                   .on_host = suppress_non_maxima});
}

}  // namespace cuelight
