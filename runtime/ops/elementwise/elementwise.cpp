#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/elementwise/activation.h"
#include "cuelight/runtime/ops/elementwise/cast.h"
#include "cuelight/runtime/ops/families.h"

namespace cuelight {
namespace {

// One output of `dtype`, with the shape that all inputs broadcast to.
Result<Types> broadcast_output(const NodeFacts& node, DType dtype) {
  Shape shape = node.input(0).shape;
  for (size_t index = 1; index < node.input_count(); ++index) {
    if (node.input(index).shape == shape) continue;
    CUELIGHT_ASSIGN(shape, broadcast(shape, node.input(index).shape));
  }
  return one_output(dtype, std::move(shape));
}

template <Status (*check)(const NodeFacts&)>
Result<Types> same_dtype(const NodeFacts& node) {
  CUELIGHT_TRY(check(node));
  return broadcast_output(node, node.input(0).dtype);
}

template <Status (*check)(const NodeFacts&)>
Result<Types> truth(const NodeFacts& node) {
  CUELIGHT_TRY(check(node));
  return broadcast_output(node, DType::kBool);
}

Status expect_bools(const NodeFacts& node) { return expect_inputs(node, {DType::kBool}); }

Status expect_integers(const NodeFacts& node) {
  const DType dtype = node.input(0).dtype;
  return is_floating(dtype) ? invalid("the inputs must be integers, not {}", name_of(dtype))
                            : expect_numbers(node);
}

Status check_bit_shift(const NodeFacts& node) {
  using enum DType;
  CUELIGHT_TRY(exact_choice(node, "direction", {"LEFT", "RIGHT"}));
  CUELIGHT_TRY(expect_integers(node));
  return expect_inputs(node, {kUint8, kUint16, kUint32, kUint64});
}

Status check_equal(const NodeFacts& node) {
  return node.input(0).dtype == DType::kBool ? expect_bools(node) : expect_numbers(node);
}

Status check_mod(const NodeFacts& node) {
  if (is_floating(node.input(0).dtype) && node.attributes().integer("fmod", 0) == 0) {
    return invalid("{} inputs need fmod=1", name_of(node.input(0).dtype));
  }
  return expect_numbers(node);
}

Status check_float_class(const NodeFacts& node) {
  return is_narrow_float(node.input(0).dtype) ? Status() : expect_reals(node);
}

Status check_pow(const NodeFacts& node) {
  const DType base = node.input(0).dtype;
  if (base != DType::kFloat32 && base != DType::kFloat64 && base != DType::kInt32 && base != DType::kInt64) {
    return unsupported("{} bases are not supported", name_of(base));
  }
  return expect_number(node.input(1).dtype);
}

Status check_erf(const NodeFacts& node) {
  constexpr int kOnlyReals = 13;  // The opset that dropped the integers.
  return node.opset() < kOnlyReals ? expect_numbers(node) : expect_reals(node);
}

Status check_relu(const NodeFacts& node) {
  using enum DType;
  return expect_inputs(node, {kFloat32, kFloat64, kInt8, kInt16, kInt32, kInt64});
}

Status check_gelu(const NodeFacts& node) {
  CUELIGHT_TRY(exact_choice(node, "approximate", {"none", "tanh"}));
  return expect_reals(node);
}

Result<Types> infer_clip(const NodeFacts& node) {
  if (node.opset() < kClipBoundsAreInputs) {
    if (node.has_input(1) || node.has_input(2)) {
      return invalid("before opset {}, the bounds are attributes, not inputs", kClipBoundsAreInputs);
    }
    CUELIGHT_TRY(expect_reals(node));
    return Types{node.input(0)};
  }
  if (!node.attributes().all.empty()) {
    return invalid("from opset {} on, the bounds are inputs, not attributes", kClipBoundsAreInputs);
  }
  using enum DType;
  CUELIGHT_TRY(expect_inputs(
      node, {kFloat32, kFloat64, kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64}));
  for (const size_t bound : {1, 2}) {
    if (node.has_input(bound) && node.input(bound).size() != 1) {
      return invalid("a bound must be one number, but input {} is {}", bound, to_string(node.input(bound)));
    }
  }
  return Types{node.input(0)};
}

Result<Types> infer_bit_cast(const NodeFacts& node) {
  const DType from = node.input(0).dtype;
  CUELIGHT_ASSIGN(const DType to, element_type_attribute(node, "to", from));
  if (bits_of(from) != bits_of(to)) return invalid("{} and {} differ in width", name_of(from), name_of(to));
  return one_output(to, node.input(0).shape);
}

Result<Types> infer_where(const NodeFacts& node) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the condition", {DType::kBool}));
  CUELIGHT_TRY(expect_same_dtype(node, 2, 1));
  return broadcast_output(node, node.input(1).dtype);
}

Result<Types> infer_cast(const NodeFacts& node) {
  CUELIGHT_TRY(narrow_rounding_of(node));
  CUELIGHT_ASSIGN(const DType to, element_type_attribute(node, "to", node.input(0).dtype));
  return one_output(to, node.input(0).shape);
}

Result<Types> infer_cast_like(const NodeFacts& node) {
  CUELIGHT_TRY(narrow_rounding_of(node));
  return one_output(node.input(1).dtype, node.input(0).shape);
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  const auto add = [&](std::initializer_list<std::string_view> names, int since, Arity inputs,
                       Result<Types> (*infer)(const NodeFacts&),
                       std::initializer_list<AttributeRule> attributes = {}) {
    for (const std::string_view name : names) {
      rules.push_back({.name = name,
                       .since = since,
                       .inputs = inputs,
                       .attributes = attributes,
                       .infer = infer,
                       .layout = LayoutUse::kAny});
    }
  };
  constexpr Arity kOne{1, 1};
  constexpr Arity kTwo{2, 2};
  constexpr Arity kMany{1, kVariadic};

  add({"Add", "Sub", "Mul", "Div", "PRelu"}, 7, kTwo, same_dtype<expect_numbers>);
  add({"Pow"}, 7, kTwo, same_dtype<check_pow>);
  add({"Mod"}, 10, kTwo, same_dtype<check_mod>, {{"fmod", kInt}});
  add({"Sum", "Mean"}, 6, kMany, same_dtype<expect_reals>);
  add({"Max", "Min"}, 6, kMany, same_dtype<expect_numbers>);

  add({"BitwiseAnd", "BitwiseOr", "BitwiseXor"}, 18, kTwo, same_dtype<expect_integers>);
  add({"BitwiseNot"}, 18, kOne, same_dtype<expect_integers>);
  add({"BitShift"}, 11, kTwo, same_dtype<check_bit_shift>, {{"direction", kString, true}});
  add({"BitCast"}, 26, kOne, infer_bit_cast, {{"to", kInt, true}});

  add({"Equal"}, 7, kTwo, truth<check_equal>);
  add({"Less", "Greater"}, 7, kTwo, truth<expect_numbers>);
  add({"LessOrEqual", "GreaterOrEqual"}, 12, kTwo, truth<expect_numbers>);
  add({"And", "Or", "Xor"}, 7, kTwo, truth<expect_bools>);
  add({"Not"}, 1, kOne, truth<expect_bools>);
  add({"IsNaN"}, 9, kOne, truth<check_float_class>);
  add({"IsInf"}, 10, kOne, truth<check_float_class>, {{"detect_negative", kInt}, {"detect_positive", kInt}});
  add({"Where"}, 9, {3, 3}, infer_where);

  add({"Neg", "Abs"}, 6, kOne, same_dtype<expect_numbers>);
  add({"Sign"}, 9, kOne, same_dtype<expect_numbers>);
  add({"Sqrt", "Reciprocal", "Floor", "Ceil", "Log", "Exp"}, 6, kOne, same_dtype<expect_reals>);
  add({"Round"}, 11, kOne, same_dtype<expect_reals>);
  add({"Sin", "Cos", "Tan", "Asin", "Acos", "Atan"}, 7, kOne, same_dtype<expect_reals>);
  add({"Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}, 9, kOne, same_dtype<expect_reals>);
  add({"Erf"}, 9, kOne, same_dtype<check_erf>);

  add({"Relu"}, 6, kOne, same_dtype<check_relu>);
  add({"Clip"}, 6, {1, 3}, infer_clip, {{"min", kFloat}, {"max", kFloat}});
  add({"Sigmoid", "Tanh"}, 6, kOne, same_dtype<expect_reals>);
  add({"Softplus", "Softsign"}, 1, kOne, same_dtype<expect_reals>);
  add({"Elu", "LeakyRelu"}, 6, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}});
  add({"Celu"}, 12, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}});
  add({"Selu"}, 6, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}, {"gamma", kFloat}});
  add({"ThresholdedRelu"}, 1, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}});
  add({"HardSigmoid"}, 6, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}, {"beta", kFloat}});
  add({"HardSwish"}, 14, kOne, same_dtype<expect_reals>);
  add({"Swish"}, 24, kOne, same_dtype<expect_reals>, {{"alpha", kFloat}});
  add({"Mish"}, 18, kOne, same_dtype<expect_reals>);
  add({"Gelu"}, 20, kOne, same_dtype<check_gelu>, {{"approximate", kString}});
  add({"Shrink"}, 9, kOne, same_dtype<expect_numbers>, {{"bias", kFloat}, {"lambd", kFloat}});

  add({"Cast"}, 6, kOne, infer_cast, {{"to", kInt, true}, {"saturate", kInt}, {"round_mode", kString}});
  add({"CastLike"}, 15, kTwo, infer_cast_like, {{"saturate", kInt}, {"round_mode", kString}});
  // Its second input may have more axes than the output, and so has no place in the output's layout.
  rules.back().layout = LayoutUse::kPlain;
}

}  // namespace cuelight
