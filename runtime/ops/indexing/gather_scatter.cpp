#include "cuelight/runtime/ops/indexing/gather_scatter.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

Failure misfit(const NodeFacts& node) {
  return invalid("indices of shape {} do not fit data of shape {}", to_string(node.input(1).shape),
                 to_string(node.input(0).shape));
}

Result<Types> infer_gather(const NodeFacts& node) {
  CUELIGHT_TRY(expect_indices(node));
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, 0));
  Shape shape = node.input(0).shape;
  const Shape& indices = node.input(1).shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.begin(), indices.end());
  return one_output(node.input(0).dtype, std::move(shape));
}

Result<Types> infer_gather_elements(const NodeFacts& node) {
  CUELIGHT_TRY(expect_indices(node));
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, 0));
  const Shape& data = node.input(0).shape;
  const Shape& indices = node.input(1).shape;
  if (indices.size() != data.size()) return misfit(node);
  for (int64_t other = 0; other < std::ssize(data); ++other) {
    if (other != axis && indices[other] > data[other]) return misfit(node);
  }
  return one_output(node.input(0).dtype, indices);
}

Result<Types> infer_gather_nd(const NodeFacts& node) {
  CUELIGHT_TRY(expect_indices(node));
  const Shape& data = node.input(0).shape;
  const Shape& indices = node.input(1).shape;
  if (data.empty() || indices.empty()) return misfit(node);
  const int64_t batch_axes = node.attributes().integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes >= std::min(std::ssize(data), std::ssize(indices))) {
    return invalid("batch_dims is {}, but must be below the rank of both inputs", batch_axes);
  }
  if (!std::equal(data.begin(), data.begin() + batch_axes, indices.begin()) ||
      batch_axes + indices.back() > std::ssize(data)) {
    return misfit(node);
  }
  Shape shape(indices.begin(), indices.end() - 1);
  shape.insert(shape.end(), data.begin() + batch_axes + indices.back(), data.end());
  return one_output(node.input(0).dtype, std::move(shape));
}

// `gathered` is what the same indices would read from the data, which is what the updates must be like.
template <Result<Types> (*gathered)(const NodeFacts&)>
Result<Types> infer_scatter(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const Types updates, gathered(node));
  if (node.input(2) != updates[0]) {
    return invalid("the updates are {}, but the data and the indices call for {}", to_string(node.input(2)),
                   to_string(updates[0]));
  }
  CUELIGHT_ASSIGN(const ScatterReduction reduction, scatter_reduction(node));
  const DType dtype = node.input(0).dtype;
  if (reduction != ScatterReduction::kNone && dtype != DType::kBool) CUELIGHT_TRY(expect_number(dtype));
  return Types{node.input(0)};
}

Result<Types> infer_reverse_sequence(const NodeFacts& node) {
  const TensorType& input = node.input(0);
  const int64_t batch_axis = node.attributes().integer("batch_axis", 1);
  const int64_t time_axis = node.attributes().integer("time_axis", 0);
  if (input.rank() < 2 || std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
    return invalid("batch_axis and time_axis must be the first two axes of the input, in either order");
  }
  CUELIGHT_TRY(expect_input_type(node, 1, "sequence_lens is", {DType::kInt64, {input.shape[batch_axis]}}));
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
  CUELIGHT_TRY(exact_choice(node, "mode", {"linear", "circular"}));
  CUELIGHT_TRY(expect_input_type(node, 2, "write_indices is", {DType::kInt64, {cache.shape[0]}}));
  return Types{cache};
}

}  // namespace

std::string index_out_of_range(int64_t index, int64_t position, int64_t axis, int64_t size) {
  return fmt::format("index {} (element {} of the indices) is out of range for axis {} of size {}", index,
                     position, axis, size);
}

Result<ScatterReduction> scatter_reduction(const NodeFacts& node) {
  CUELIGHT_ASSIGN(const size_t reduction,
                  exact_choice(node, "reduction", {"none", "add", "mul", "max", "min"}));
  return static_cast<ScatterReduction>(reduction);
}

void add_gather_scatter_rules(Rules& rules) {
  const auto add = [&](std::string_view name, int since, Arity inputs, decltype(OpRule::infer) infer,
                       std::initializer_list<AttributeRule> attributes) {
    rules.push_back(
        {.name = name, .since = since, .inputs = inputs, .attributes = attributes, .infer = infer});
  };
  add("Gather", 1, {2, 2}, infer_gather, {{"axis", kInt}});
  add("GatherElements", 11, {2, 2}, infer_gather_elements, {{"axis", kInt}});
  add("GatherND", 11, {2, 2}, infer_gather_nd, {{"batch_dims", kInt}});
  add("Scatter", 9, {3, 3}, infer_scatter<infer_gather_elements>, {{"axis", kInt}});
  add("ScatterElements", 11, {3, 3}, infer_scatter<infer_gather_elements>,
      {{"axis", kInt}, {"reduction", kString}});
  add("ScatterND", 11, {3, 3}, infer_scatter<infer_gather_nd>, {{"reduction", kString}});
  add("TensorScatter", 24, {2, 3}, infer_tensor_scatter, {{"axis", kInt}, {"mode", kString}});
  add("ReverseSequence", 10, {2, 2}, infer_reverse_sequence, {{"batch_axis", kInt}, {"time_axis", kInt}});
}

}  // namespace cuelight
