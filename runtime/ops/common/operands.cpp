#include "cuelight/runtime/ops/common/operands.h"

#include <numeric>

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

// As in "a, b or c".
template <class Item, class Text>
std::string alternatives(std::initializer_list<Item> items, Text text) {
  std::string list(text(*items.begin()));
  for (const Item* item = items.begin() + 1; item != items.end(); ++item)
    list += fmt::format("{}{}", item + 1 == items.end() ? " or " : ", ", text(*item));
  return list;
}

Status expect_supported(DType dtype, std::initializer_list<DType> allowed) {
  if (std::ranges::count(allowed, dtype) > 0) return {};
  return unsupported("{} inputs are not supported", name_of(dtype));
}

}  // namespace

Status expect_inputs(const NodeFacts& node, std::initializer_list<DType> allowed) {
  for (size_t input = 1; input < node.input_count(); ++input) CUELIGHT_TRY(expect_same_dtype(node, input, 0));
  return expect_supported(node.input(0).dtype, allowed);
}

Status expect_reals(const NodeFacts& node) { return expect_inputs(node, {DType::kFloat32, DType::kFloat64}); }

Status expect_numbers(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {node.input(0).dtype}));
  return expect_number(node.input(0).dtype);
}

Status expect_number(DType dtype) {
  if (dtype == DType::kBool || is_half(dtype) || is_narrow_float(dtype) || bits_of(dtype) < 8) {
    return unsupported("{} inputs are not supported", name_of(dtype));
  }
  return {};
}

Status expect_same_dtype(const NodeFacts& node, size_t input, size_t other) {
  if (!node.has_input(input) || node.input(input).dtype == node.input(other).dtype) return {};
  return invalid("input {} is {}, but input {} is {}", input, name_of(node.input(input).dtype), other,
                 name_of(node.input(other).dtype));
}

Status expect_indices(const NodeFacts& node) {
  return expect_input_dtype(node, 1, "the indices", {DType::kInt64, DType::kInt32});
}

Status expect_one_element(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (node.has_input(input) && node.input(input).size() != 1)
      return invalid("input {} is {}, and must be a scalar", input, to_string(node.input(input).shape));
  }
  return {};
}

Result<int64_t> single_integer(const NodeFacts& node, size_t input, std::string_view name,
                               int64_t otherwise) {
  if (!node.has_input(input)) return otherwise;
  if (node.input(input).size() != 1) return invalid("{} must have one element", name);
  CUELIGHT_ASSIGN(const Shape values, constant_integers(node, input));
  return values[0];
}

Result<DType> element_type_attribute(const NodeFacts& node, std::string_view name, DType otherwise) {
  const int64_t* number = node.attributes().find<int64_t>(name);
  if (!number) return otherwise;
  if (const std::optional<DType> dtype = dtype_from_onnx(*number)) return *dtype;
  return unsupported("'{}' names ONNX's element type {}, which is not supported", name, *number);
}

Result<int64_t> integer_attribute(const NodeFacts& node, std::string_view name, int64_t otherwise,
                                  int64_t least, int64_t most) {
  const int64_t value = node.attributes().integer(name, otherwise);
  if (value >= least && value <= most) return value;
  if (most == INT64_MAX) return invalid("{} is {}, and must be {} or more", name, value, least);
  return invalid("{} is {}, and must be from {} to {}", name, value, least, most);
}

Result<size_t> exact_choice(const NodeFacts& node, std::string_view attribute,
                            std::initializer_list<std::string_view> names) {
  const auto* given = node.attributes().find<std::string>(attribute);
  const auto* found = given ? std::ranges::find(names, *given) : names.begin();
  if (found != names.end()) return found - names.begin();
  const auto in_quotes = [](std::string_view name) { return fmt::format("'{}'", printable(name)); };
  return invalid("'{}' must be {}, not {}", attribute, alternatives(names, in_quotes), in_quotes(*given));
}

Result<std::vector<int64_t>> listed_integers(const NodeFacts& node, std::string_view attribute,
                                             size_t input) {
  if (!node.has_input(input)) return node.attributes().integers(attribute);
  if (node.attributes().find<std::vector<int64_t>>(attribute)) {
    return invalid("'{}' is given both as an attribute and as input {}", attribute, input);
  }
  return constant_integers(node, input);
}

Result<std::vector<int64_t>> distinct_axes(std::vector<int64_t> axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    CUELIGHT_ASSIGN(*axis, normalize_axis(*axis, rank));
    if (std::find(axes.begin(), axis, *axis) != axis) return invalid("axis {} is listed twice", *axis);
  }
  return axes;
}

Result<std::vector<int64_t>> axes_or_first(std::vector<int64_t> axes, int64_t count, int64_t rank) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  return distinct_axes(std::move(axes), rank);
}

Result<int64_t> axis_attribute(const NodeFacts& node, int64_t otherwise) {
  return normalize_axis(node.attributes().integer("axis", otherwise), node.input(0).rank());
}

Types one_output(DType dtype, Shape shape) {
  Types types;
  types.push_back({dtype, std::move(shape)});
  return types;
}

Status expect_input_shape(const NodeFacts& node, size_t input, std::string_view name, const Shape& shape) {
  if (!node.has_input(input) || node.input(input).shape == shape) return {};
  return invalid("{} has shape {}, and must have {}", name, to_string(node.input(input).shape),
                 to_string(shape));
}

Status expect_input_dtype(const NodeFacts& node, size_t input, std::string_view name,
                          std::initializer_list<DType> allowed) {
  if (!node.has_input(input) || std::ranges::count(allowed, node.input(input).dtype) > 0) return {};
  const auto text = [](DType dtype) { return name_of(dtype); };
  return invalid("{} must be {}, not {}", name, alternatives(allowed, text),
                 name_of(node.input(input).dtype));
}

Status expect_input_type(const NodeFacts& node, size_t input, std::string_view subject,
                         const TensorType& type) {
  if (!node.has_input(input) || node.input(input) == type) return {};
  return invalid("{} {}, but must be {}", subject, to_string(node.input(input)), to_string(type));
}

Status expect_input_rank(const NodeFacts& node, size_t input, std::string_view name, int64_t rank) {
  if (node.input(input).rank() == rank) return {};
  return invalid("{} has shape {}, and must have {} axes", name, to_string(node.input(input).shape), rank);
}

Status expect_float32(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (node.has_input(input) && node.input(input).dtype != DType::kFloat32)
      return unsupported("input {} is {}, and only float32 is supported", input,
                         name_of(node.input(input).dtype));
  }
  return {};
}

Status expect_each_real(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (node.has_input(input))
      CUELIGHT_TRY(expect_supported(node.input(input).dtype, {DType::kFloat32, DType::kFloat64}));
  }
  return {};
}

Status expect_reals_like_first(const NodeFacts& node, std::initializer_list<size_t> inputs) {
  CUELIGHT_TRY(expect_each_real(node, {0}));
  for (const size_t input : inputs) CUELIGHT_TRY(expect_same_dtype(node, input, 0));
  return {};
}

Result<DType> precision_attribute(const NodeFacts& node, std::string_view name) {
  const int64_t number = node.attributes().integer(name, 1);
  const std::optional<DType> dtype = dtype_from_onnx(number);
  if (!dtype || !is_floating(*dtype)) return invalid("{} {} is no floating type", name, number);
  if (is_narrow_float(*dtype)) return unsupported("{} {} is not supported", name, name_of(*dtype));
  return *dtype;
}

Result<Types> sampled_output(const NodeFacts& node, Shape shape) {
  const TensorType& input = node.input(0);
  if (input.size() == 0 && std::ranges::count(shape, 0) == 0) {
    return invalid("the input is {}, and has no pixel to sample", to_string(input.shape));
  }
  return one_output(input.dtype, std::move(shape));
}

Status expect_feature_map(const NodeFacts& node) {
  if (node.input(0).rank() < 2) {
    return invalid("the input is {}, and needs a batch and a channel axis", to_string(node.input(0).shape));
  }
  return expect_reals(node);
}

}  // namespace cuelight
