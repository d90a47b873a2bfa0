#include "cuelight/runtime/compiler/typing.h"

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/ops/normalization/softmax_layer_norm.h"

namespace cuelight {
namespace {

// Where the type itself is part of the operator's meaning.
bool needs_own_type(const OpRule& rule, size_t input) {
  if (std::ranges::count(rule.shape_inputs, input) || rule.from_types || rule.custom) return true;
  if (input == 1)
    return rule.name == "CastLike" || rule.name == "QuantizeLinear" || rule.name == "DequantizeLinear";
  return rule.name == "BitCast" || rule.name == "RandomUniformLike";
}

// The type that ONNX gives an output which the rule, seeing float32, made float32. For most operators it is
// that of the first real input, whatever those of an exponent or of statistics.
DType declared_type(const NodeFacts& node, size_t output) {
  const std::string& op = node.node().op;
  // Their statistics. The fourth output of those that add a skip is that sum.
  if (op.ends_with("LayerNormalization") && op != "com.microsoft.EmbedLayerNormalization" &&
      (output == 1 || output == 2)) {
    return DType::kFloat32;
  }
  if (op == "com.microsoft.GatedDeltaNet" && output > 0) return DType::kFloat32;
  size_t source = has_type_of_scale(node.node()) ? 1 : 0;
  if (op == "Attention" && output == 2) source = 2;
  if ((op == "BatchNormalization" || op.ends_with("LinearAttention")) && output > 0 && node.has_input(3))
    source = 3;
  for (; source < node.input_count(); ++source) {
    if (!node.has_input(source)) continue;
    const DType dtype = rounded(node.input(source).dtype);
    if (is_floating(dtype)) return is_half(dtype) ? dtype : DType::kFloat32;
  }
  return DType::kFloat32;
}

Result<Typing> infer_with_halves(const OpRule& rule, const NodeFacts& node, Rounding rounding,
                                 const Evaluate& evaluate) {
  std::vector<DType> own(node.input_count());
  std::vector<DType> widened(node.input_count());
  bool reads_unrounded = false;
  for (size_t input = 0; input < own.size(); ++input) {
    if (!node.has_input(input)) continue;
    own[input] = rounded(node.input(input).dtype);
    const bool widens = is_half(own[input]) && !needs_own_type(rule, input);
    widened[input] = widens ? DType::kFloat32 : own[input];
    reads_unrounded |= widens && is_unrounded(node.input(input).dtype);
  }
  const auto infer_in = [&](std::span<const DType> dtypes) {
    const auto decides_shape = [&](size_t input) { return std::ranges::count(rule.shape_inputs, input) > 0; };
    return RetypedInputs::of(node, dtypes, decides_shape, evaluate)
        .and_then([&](const RetypedInputs& inputs) { return rule.infer(inputs.node()); });
  };

  // Also where it is not used, as it finds inputs whose types do not agree.
  const Result<Types> as_declared = infer_in(own);
  if (!as_declared && as_declared.error().kind != ErrorKind::kUnsupported)
    return Failure(as_declared.error());
  Typing typing{.reads = as_declared && !reads_unrounded ? own : widened};
  CUELIGHT_ASSIGN(typing.outputs, typing.reads == own ? as_declared : infer_in(typing.reads));
  std::ranges::transform(typing.outputs, std::back_inserter(typing.writes), &TensorType::dtype);
  if (rule.is_view && node.node().outputs.size() == 1) {
    const DType dtype = typing.outputs[0].dtype = node.input(0).dtype;
    typing.reads[0] = typing.writes[0] = is_unrounded(dtype) ? DType::kFloat32 : dtype;
    return typing;
  }
  for (size_t output = 0; output < typing.outputs.size(); ++output) {
    if (typing.writes[output] != DType::kFloat32) continue;
    const DType dtype = as_declared ? (*as_declared)[output].dtype : declared_type(node, output);
    typing.outputs[output].dtype = rounding == Rounding::kAtOutputs ? unrounded(dtype) : dtype;
  }
  return typing;
}

}  // namespace

Rounding rounding_of(const PlanOptions& options, const Target& target) {
  return options.round_each_node || target.kind == DeviceKind::kGpu ? Rounding::kEachNode
                                                                    : Rounding::kAtOutputs;
}

bool has_half_input(const NodeFacts& node) {
  return std::ranges::any_of(node.inputs(),
                             [](const Fact* input) { return input && is_half(rounded(input->type.dtype)); });
}

Result<Typing> infer_types(const OpRule& rule, const NodeFacts& node, Rounding rounding,
                           const Evaluate& evaluate) {
  // Kernels have no strings. The operators that take them come here with ids in their place.
  for (size_t input = 0; input < node.input_count(); ++input) {
    if (node.has_input(input) && node.input(input).dtype == DType::kString)
      return unsupported("input {} is strings, which the operator does not take", input);
  }
  Typing typing;
  if (has_half_input(node)) {
    CUELIGHT_ASSIGN(typing, infer_with_halves(rule, node, rounding, evaluate));
  } else {
    CUELIGHT_ASSIGN(typing.outputs, rule.infer(node));
  }
  const size_t count = node.node().outputs.size();
  if (typing.outputs.size() < count)
    return invalid("it has {} outputs, and gives {}", count, typing.outputs.size());
  typing.outputs.resize(count);
  for (const TensorType& type : typing.outputs) {
    if (type.dtype == DType::kString) return unsupported("the operator cannot give strings");
    CUELIGHT_TRY(check_limits(type));
  }
  return typing;
}

Result<RetypedInputs> RetypedInputs::of(const NodeFacts& node, std::span<const DType> dtypes,
                                        const std::function<bool(size_t)>& with_data,
                                        const Evaluate& evaluate) {
  RetypedInputs result;
  result.node_ = &node.node();
  result.inputs_.assign(node.inputs().begin(), node.inputs().end());
  for (size_t input = 0; input < dtypes.size(); ++input) {
    if (!node.has_input(input) || node.input(input).dtype == dtypes[input]) continue;
    Fact& fact = *result.retyped_.emplace_back(std::make_unique<Fact>());
    fact.type = {dtypes[input], node.input(input).shape};
    if (node.constant(input) && with_data(input)) {
      CUELIGHT_ASSIGN(fact.data, cast_tensor(*node.constant(input), dtypes[input], evaluate));
    }
    result.inputs_[input] = &fact;
  }
  return result;
}

}  // namespace cuelight
