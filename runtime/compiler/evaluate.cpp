#include "cuelight/runtime/compiler/evaluate.h"

#include "cuelight/runtime/ops/expansion.h"
#include "cuelight/runtime/tensor/sequence.h"

namespace cuelight {
namespace {

Result<std::vector<Tensor>> evaluate_unnamed(const Node& node, std::span<const std::optional<Tensor>> inputs,
                                             Rounding rounding, const Evaluate& evaluate);

Result<std::vector<Tensor>> evaluate_expansion(const NodeFacts& node, const Evaluate& evaluate) {
  CUELIGHT_ASSIGN(Graph graph, expansion_of(node));
  auto port = graph.inputs.begin();
  for (const Fact* input : node.inputs()) {
    if (input) graph.values[port++->value].constant = input->data;
  }
  for (const Node& inner : graph.nodes) {
    std::vector<std::optional<Tensor>> inputs(inner.inputs.size());
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (inner.inputs[slot] != kNoValue) inputs[slot] = graph.values[inner.inputs[slot]].constant;
    }
    CUELIGHT_ASSIGN(std::vector<Tensor> results,
                    evaluate_unnamed(inner, inputs, Rounding::kEachNode, evaluate));
    for (size_t slot = 0; slot < inner.outputs.size(); ++slot)
      graph.values[inner.outputs[slot]].constant = std::move(results[slot]);
  }
  std::vector<Tensor> outputs(node.node().outputs.size());
  port = graph.outputs.begin();
  for (size_t slot = 0; slot < outputs.size(); ++slot) {
    if (node.has_output(slot)) outputs[slot] = *graph.values[port++->value].constant;
  }
  return outputs;
}

Result<std::vector<Tensor>> run_kernels(const NodeFacts& node, const Types& types, const Evaluate& evaluate) {
  return rule_of(node.node()).expand ? evaluate_expansion(node, evaluate) : evaluate(node, types);
}

Result<std::vector<Tensor>> evaluate_retyped(const NodeFacts& node, const Typing& typing,
                                             const Evaluate& evaluate) {
  CUELIGHT_ASSIGN(const RetypedInputs inputs, RetypedInputs::of(
                                                  node, typing.reads, [](size_t) { return true; }, evaluate));
  Types written = typing.outputs;
  for (size_t index = 0; index < written.size(); ++index) written[index].dtype = typing.writes[index];
  CUELIGHT_ASSIGN(std::vector<Tensor> outputs, run_kernels(inputs.node(), written, evaluate));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!node.has_output(index)) continue;
    CUELIGHT_ASSIGN(outputs[index], cast_tensor(outputs[index], typing.outputs[index].dtype, evaluate));
  }
  return outputs;
}

Result<std::vector<Tensor>> evaluate_unnamed(const Node& node, std::span<const std::optional<Tensor>> inputs,
                                             Rounding rounding, const Evaluate& evaluate) {
  const auto agree = [](ValueId value, const std::optional<Tensor>& input) {
    return (value != kNoValue) == input.has_value();
  };
  if (!std::ranges::equal(node.inputs, inputs, agree))
    return invalid("it needs a tensor for each of its inputs, and none for an omitted one");
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> present(inputs.size());
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!inputs[input]) continue;
    facts[input] = {inputs[input]->type(), inputs[input]};
    present[input] = &facts[input];
  }
  const OpRule& rule = rule_of(node);
  const NodeFacts node_facts(node, present);
  CUELIGHT_ASSIGN(const Typing typing, infer_types(rule, node_facts, rounding, evaluate));
  return evaluate_typed(rule, node_facts, typing, evaluate);
}

}  // namespace

bool needs_no_data(const OpRule& rule, const Types& outputs) {
  return rule.from_types ||
         std::ranges::all_of(outputs, [](const TensorType& type) { return type.size() == 0; });
}

Result<std::vector<Tensor>> evaluate_typed(const OpRule& rule, const NodeFacts& node, const Typing& typing,
                                           const Evaluate& evaluate) {
  const Types& types = typing.outputs;
  if (rule.from_types) {
    CUELIGHT_ASSIGN(Tensor output, rule.from_types(node));
    return std::vector{std::move(output)};
  }
  if (needs_no_data(rule, types)) {
    std::vector<Tensor> outputs(types.size());
    for (size_t index = 0; index < types.size(); ++index) {
      if (!node.has_output(index)) continue;
      CUELIGHT_ASSIGN(outputs[index], Tensor::allocate(types[index]));
    }
    return outputs;
  }
  if (rule.is_view && types.size() == 1) return std::vector{node.constant(0)->reshaped(types[0].shape)};
  return typing.reads.empty() ? run_kernels(node, types, evaluate) : evaluate_retyped(node, typing, evaluate);
}

Result<std::vector<Tensor>> evaluate_node(const Node& node, std::span<const std::optional<Tensor>> inputs,
                                          Rounding rounding, const Evaluate& evaluate) {
  Result<std::vector<Tensor>> outputs = evaluate_unnamed(node, inputs, rounding, evaluate);
  if (!outputs) return within(describe(node), outputs.error());
  return outputs;
}

Result<Tensor> cast_tensor(const Tensor& tensor, DType dtype, const Evaluate& evaluate) {
  if (tensor.dtype() == dtype) return tensor;
  if (is_unrounded(tensor.dtype()))
    return cast_tensor(tensor.reinterpreted(DType::kFloat32), dtype, evaluate);
  if (is_unrounded(dtype)) {
    CUELIGHT_ASSIGN(const Tensor widened, cast_tensor(tensor, DType::kFloat32, evaluate));
    return widened.reinterpreted(dtype);
  }
  if (tensor.size() == 0) return Tensor::allocate({dtype, tensor.shape()});
  Node cast{.name = "cast", .op = "Cast", .opset = 6, .inputs = {ValueId{0}}, .outputs = {ValueId{1}}};
  cast.attributes.all.push_back({"to", static_cast<int64_t>(dtype)});
  const Fact fact{tensor.type(), tensor};
  const Fact* input = &fact;
  CUELIGHT_ASSIGN(std::vector<Tensor> outputs, evaluate({cast, {&input, 1}}, {{dtype, tensor.shape()}}));
  return std::move(outputs[0]);
}

Result<Tensor> cast_value(const Tensor& value, DType (*retype)(DType), const Evaluate& evaluate) {
  if (value.dtype() != DType::kSequence) return cast_tensor(value, retype(value.dtype()), evaluate);
  CUELIGHT_ASSIGN(std::vector<Tensor> elements, unpack_sequence(value));
  if (elements.empty() || retype(elements[0].dtype()) == elements[0].dtype()) return value;
  for (Tensor& element : elements) {
    CUELIGHT_ASSIGN(element, cast_tensor(element, retype(element.dtype()), evaluate));
  }
  return pack_sequence(elements);
}

}  // namespace cuelight
