#pragma once

#include <cctype>

#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight {

// Every input that is present has one element type, and it is among `allowed`.
Status expect_inputs(const NodeFacts& node, std::initializer_list<DType> allowed);
// Likewise for the types that arithmetic takes: float32 and float64, and then also the integers.
Status expect_reals(const NodeFacts& node);
Status expect_numbers(const NodeFacts& node);
// Refuses an element type that is not among the numbers.
Status expect_number(DType dtype);
// An omitted `input` passes.
Status expect_same_dtype(const NodeFacts& node, size_t input, size_t other);
// The first input is real, and has a batch and a channel axis.
Status expect_feature_map(const NodeFacts& node);
// The second input is int32 or int64.
Status expect_indices(const NodeFacts& node);

// Each of these inputs that is present has one element.
Status expect_one_element(const NodeFacts& node, std::initializer_list<size_t> inputs);
// The number in one of the rule's shape_inputs, which errors call `name`. `otherwise` if it is omitted.
Result<int64_t> single_integer(const NodeFacts& node, size_t input, std::string_view name,
                               int64_t otherwise = 0);
// An attribute that holds the number of one of ONNX's element types.
Result<DType> element_type_attribute(const NodeFacts& node, std::string_view name, DType otherwise);

// An integer attribute from `least` to `most`.
Result<int64_t> integer_attribute(const NodeFacts& node, std::string_view name, int64_t otherwise,
                                  int64_t least, int64_t most = INT64_MAX);

// Where a text attribute stands among `names`, which start with the default. Any other text is invalid.
Result<size_t> exact_choice(const NodeFacts& node, std::string_view attribute,
                            std::initializer_list<std::string_view> names);

// A text attribute as an Enum. `names` is in the order of its values, and starts with the default.
template <class Enum>
Result<Enum> choice(const NodeFacts& node, std::string_view attribute,
                    std::initializer_list<std::string_view> names) {
  const auto* given = node.attributes().find<std::string>(attribute);
  // In either case, as ONNX Runtime reads some of them so.
  const auto is_given = [&](std::string_view name) {
    return std::ranges::equal(*given, name, {}, [](unsigned char letter) { return std::tolower(letter); });
  };
  const auto* found = given ? std::ranges::find_if(names, is_given) : names.begin();
  if (found == names.end()) return unsupported("{} '{}' is not supported", attribute, *given);
  return static_cast<Enum>(found - names.begin());
}

// A list that older opsets hold in `attribute` and newer ones in one of the rule's shape_inputs. Empty where
// the node has neither.
Result<std::vector<int64_t>> listed_integers(const NodeFacts& node, std::string_view attribute, size_t input);
// Counted from the front, in the order given. None may repeat.
Result<std::vector<int64_t>> distinct_axes(std::vector<int64_t> axes, int64_t rank);
// Likewise, where an empty list stands for the first `count` axes.
Result<std::vector<int64_t>> axes_or_first(std::vector<int64_t> axes, int64_t count, int64_t rank);
// The attribute "axis", as an axis of the first input counted from the front.
Result<int64_t> axis_attribute(const NodeFacts& node, int64_t otherwise);

// The product of the sizes of the axes in [begin, end).
inline int64_t size_between(const Shape& shape, int64_t begin, int64_t end) {
  return element_count({shape.begin() + begin, shape.begin() + end});
}

// The types of a node with one output.
Types one_output(DType dtype, Shape shape);

// An omitted input passes these three. Errors start with `name`, or with a `subject` like "the mask is".
Status expect_input_shape(const NodeFacts& node, size_t input, std::string_view name, const Shape& shape);
Status expect_input_dtype(const NodeFacts& node, size_t input, std::string_view name,
                          std::initializer_list<DType> allowed);
Status expect_input_type(const NodeFacts& node, size_t input, std::string_view subject,
                         const TensorType& type);

Status expect_input_rank(const NodeFacts& node, size_t input, std::string_view name, int64_t rank);

// Each of these inputs that is present is float32. Any other type is unsupported, so that halves are widened.
Status expect_float32(const NodeFacts& node, std::initializer_list<size_t> inputs);
// Each of these inputs that is present is float32 or float64, whatever the others are.
Status expect_each_real(const NodeFacts& node, std::initializer_list<size_t> inputs);

// Likewise, and they have the first input's type.
Status expect_reals_like_first(const NodeFacts& node, std::initializer_list<size_t> inputs);

// An attribute that names a floating type by ONNX's number.
Result<DType> precision_attribute(const NodeFacts& node, std::string_view name);

// One output of the first input's type, for an operator that reads between its pixels.
Result<Types> sampled_output(const NodeFacts& node, Shape shape);

}  // namespace cuelight
