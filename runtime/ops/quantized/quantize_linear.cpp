#include "cuelight/runtime/ops/quantized/quantize_linear.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/support/round_up.h"
#include "cuelight/runtime/tensor/narrow_floats.h"

namespace cuelight {
namespace {

bool is_quantized(DType dtype) {
  if (is_floating(dtype)) return is_narrow_float(dtype) && dtype != DType::kFloat8E8M0;
  return dtype != DType::kBool && bits_of(dtype) <= 16;
}
bool is_single_or_half(DType dtype) { return dtype == DType::kFloat32 || is_half(rounded(dtype)); }

// Here 0 is the same as no attribute.
Result<DType> type_attribute(const NodeFacts& node, std::string_view name, DType otherwise) {
  if (node.attributes().integer(name, 0) == 0) return otherwise;
  return element_type_attribute(node, name, otherwise);
}

Result<Types> infer_quantize(const NodeFacts& node) {
  for (const size_t input : {0, 1}) {
    const DType dtype = node.input(input).dtype;
    if (input == 1 && dtype == DType::kFloat8E8M0) continue;
    if (!is_single_or_half(dtype) && dtype != DType::kInt32) {
      return invalid("input {} is {}, and must be float32, a 16-bit float or int32", input, name_of(dtype));
    }
  }
  const DType implied = node.has_input(2) ? node.input(2).dtype : DType::kUint8;
  CUELIGHT_ASSIGN(const DType dtype, type_attribute(node, "output_dtype", implied));
  if (node.has_input(2) && dtype != implied) {
    return invalid("output_dtype is {}, but the zero point is {}", name_of(dtype), name_of(implied));
  }
  if (!is_quantized(dtype))
    return invalid("the output cannot be {}: it is an integer of 2 to 16 bits, or a signed float of 8 or 4",
                   name_of(dtype));
  CUELIGHT_TRY(division_type(node));
  CUELIGHT_TRY(granularity_of(node));
  return one_output(dtype, node.input(0).shape);
}

Result<Types> infer_dequantize(const NodeFacts& node) {
  const DType input = node.input(0).dtype;
  if (!is_quantized(input) && input != DType::kInt32) {
    return invalid(
        "the input is {}, and must be int32 or an integer of 2 to 16 bits, or a signed float of 8 or 4",
        name_of(input));
  }
  CUELIGHT_TRY(expect_same_dtype(node, 2, 0));
  const DType scale = node.input(1).dtype;
  CUELIGHT_ASSIGN(const DType dtype, type_attribute(node, "output_dtype", scale));
  if ((!is_single_or_half(scale) && scale != DType::kFloat8E8M0) || !is_single_or_half(dtype)) {
    return invalid(
        "the scale is {} and the output {}, but each must be float32 or a 16-bit float; a float8e8m0 scale "
        "needs output_dtype",
        name_of(scale), name_of(dtype));
  }
  CUELIGHT_TRY(granularity_of(node));
  return one_output(dtype, node.input(0).shape);
}

Result<Types> infer_dynamic_quantize(const NodeFacts& node) {
  CUELIGHT_TRY(expect_inputs(node, {DType::kFloat32}));
  return Types{{DType::kUint8, node.input(0).shape}, {DType::kFloat32, {}}, {DType::kUint8, {}}};
}

}  // namespace

Result<Granularity> granularity_of(const NodeFacts& node) {
  const Shape& input = node.input(0).shape;
  const TensorType& scale = node.input(1);
  // Quantisers mix scalars with vectors of one element.
  const bool is_single = scale.size() == 1;
  if (node.has_input(2) && (is_single ? node.input(2).size() != 1 : node.input(2).shape != scale.shape)) {
    return invalid("the zero point is {}, but the scale is {}", to_string(node.input(2).shape),
                   to_string(scale.shape));
  }
  CUELIGHT_ASSIGN(const int64_t block, integer_attribute(node, "block_size", 0, 0));
  if (is_single) return Granularity{};

  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(node, 1));
  Granularity granularity{Granularity::Kind::kAxis, axis};
  Shape wanted = {input[axis]};
  if (block > 0) {
    granularity = {Granularity::Kind::kBlock, axis, std::min(block, std::max<int64_t>(input[axis], 1))};
    wanted = input;
    wanted[axis] = ceil_div(input[axis], granularity.block);
  }
  if (scale.shape != wanted) {
    return invalid("the scale is {}, but along axis {} of {} it must be {} or a scalar",
                   to_string(scale.shape), axis, to_string(input), to_string(wanted));
  }
  return granularity;
}

Result<DType> division_type(const NodeFacts& node) {
  const DType scale = node.input(1).dtype;
  CUELIGHT_ASSIGN(const DType dtype,
                  type_attribute(node, "precision", scale == DType::kFloat8E8M0 ? DType::kFloat32 : scale));
  if (is_narrow_float(dtype)) return unsupported("precision {} is not supported", name_of(dtype));
  // The quotient of two integers is rounded to the nearest too, and so has to keep its fraction.
  if (dtype == DType::kInt32) return DType::kFloat64;
  if (!is_floating(dtype)) return invalid("precision is {}, and must be a floating type", name_of(dtype));
  return dtype;
}

void add_quantize_linear_rules(Rules& rules) {
  rules.push_back({.name = "QuantizeLinear",
                   .since = 10,
                   .inputs = {2, 3},
                   .attributes = {{"axis", kInt},
                                  {"block_size", kInt},
                                  {"output_dtype", kInt},
                                  {"precision", kInt},
                                  {"saturate", kInt}},
                   .infer = infer_quantize,
                   .layout = LayoutUse::kAny});
  rules.push_back({.name = "DequantizeLinear",
                   .since = 10,
                   .inputs = {2, 3},
                   .attributes = {{"axis", kInt}, {"block_size", kInt}, {"output_dtype", kInt}},
                   .infer = infer_dequantize,
                   .layout = LayoutUse::kAny});
  rules.push_back(
      {.name = "DynamicQuantizeLinear", .since = 11, .outputs = {3, 3}, .infer = infer_dynamic_quantize});
}

}  // namespace cuelight
