#include "cuelight/runtime/compiler/shards/division.h"

#include "cuelight/runtime/compiler/shards/divisible_product.h"
#include "cuelight/runtime/ops/movement/transpose.h"

namespace cuelight {
namespace {

constexpr int64_t kHeadAxis = 1;

// How an operand is read that broadcasts to an output of that rank.
std::optional<Division> broadcast_division(const Shape& operand, int64_t rank, const Division& output) {
  const int64_t axis = output.axis - (rank - std::ssize(operand));
  if (axis < 0 || operand[axis] != output.bounds.back()) return std::nullopt;
  return Division{axis, output.bounds};
}

int64_t place_of(const std::vector<int64_t>& permutation, int64_t axis) {
  return std::ranges::find(permutation, axis) - permutation.begin();
}

// ONNX's Attention as the fused form would describe it, if each head has keys of its own and nothing is
// cached.
std::optional<AttentionForm> attention_form_of(const Dataflow& flow, OperationId id) {
  const Operation& operation = flow[id];
  if (const auto* form = std::get_if<AttentionForm>(&operation.form))
    return form->query.size() == 4 ? std::optional(*form) : std::nullopt;
  const Node& node = flow.node(id);
  if (node.op != "Attention" || operation.inputs.size() > 4 || operation.outputs.size() > 1 ||
      node.attributes.find<int64_t>("q_num_heads") || node.attributes.find<int64_t>("kv_num_heads") ||
      flow.shape(operation.inputs[0])[kHeadAxis] != flow.shape(operation.inputs[1])[kHeadAxis])
    return std::nullopt;
  const std::vector<int64_t> same{0, 1, 2, 3};
  return AttentionForm{same, same, same, same};
}

std::optional<DividedOperation> divide_heads(const Dataflow& flow, OperationId id, const Bounds& bounds) {
  const std::optional<AttentionForm> form = attention_form_of(flow, id);
  const std::vector<ValueId>& inputs = flow[id].inputs;
  if (!form || flow.shape(inputs[0])[form->query[kHeadAxis]] != bounds.back()) return std::nullopt;
  DividedOperation divided{{place_of(form->output, kHeadAxis), bounds}};
  for (const auto* permutation : {&form->query, &form->key, &form->value})
    divided.inputs.emplace_back(Division{(*permutation)[kHeadAxis], bounds});
  divided.inputs.resize(inputs.size());
  if (inputs.size() > 3 && inputs[3] != kNoValue)
    divided.inputs[3] = broadcast_division(flow.shape(inputs[3]), 4, {kHeadAxis, bounds});
  return divided;
}

DividedOperation divide_columns(const Dataflow& flow, OperationId id, const DivisibleProduct& product,
                                const Bounds& bounds) {
  const std::vector<ValueId>& inputs = flow[id].inputs;
  const int64_t rank = std::ssize(flow.shape(flow[id].outputs[0]));
  DividedOperation divided{{product.is_convolution ? 1 : rank - 1, bounds}};
  divided.inputs.resize(inputs.size());
  for (const auto& [slot, axis] : product.weights) {
    Division& division = divided.inputs[slot].emplace(Division{axis, bounds});
    for (int64_t& bound : division.bounds) bound *= flow.shape(inputs[slot])[axis] / product.columns;
  }
  for (const size_t slot : product.column_inputs) {
    if (slot >= inputs.size() || inputs[slot] == kNoValue) continue;
    const Shape& shape = flow.shape(inputs[slot]);
    divided.inputs[slot] = shape == Shape{product.columns} ? Division{0, bounds}
                                                           : broadcast_division(shape, rank, divided.output);
  }
  return divided;
}

// The axis of the new shape that has the same elements before it, if the shares end between its indices.
std::optional<Division> reshaped_division(const Shape& from, const Shape& to, Division division) {
  const int64_t before = element_count(std::span(from).first(division.axis));
  const int64_t unit = element_count(std::span(from).subspan(division.axis + 1));
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] == 1 || element_count(std::span(to).first(axis)) != before) continue;
    const int64_t new_unit = element_count(std::span(to).subspan(axis + 1));
    for (int64_t& bound : division.bounds) {
      if (bound * unit % new_unit != 0) return std::nullopt;
      bound = bound * unit / new_unit;
    }
    division.axis = axis;
    return division;
  }
  return std::nullopt;
}

// Their kernels give an element the same bits wherever in a tensor it lies.
bool is_elementwise(const Dataflow& flow, OperationId id) {
  constexpr std::array<std::string_view, 9> kOperators{"Add",  "Sub",     "Mul",  "Div", "Neg",
                                                       "Relu", "Sigmoid", "Tanh", "Gelu"};
  return std::holds_alternative<ActivationForm>(flow[id].form) ||
         std::ranges::any_of(kOperators, [&](std::string_view op) { return flow.is(id, op); });
}

}  // namespace

Division Division::owned_by(uint32_t owner, uint32_t shards) {
  Division division{.bounds = Bounds(shards + 1, 1)};
  std::fill_n(division.bounds.begin(), owner + 1, 0);
  return division;
}

std::optional<AttentionHeads> attention_heads(const Dataflow& flow, OperationId id) {
  const std::optional<AttentionForm> form = attention_form_of(flow, id);
  if (!form) return std::nullopt;
  const Shape& queries = flow.shape(flow[id].inputs[0]);
  return AttentionHeads{queries[form->query[kHeadAxis]], queries[form->query.back()]};
}

std::optional<DividedOperation> divide_at(const Dataflow& flow, OperationId id, const Bounds& bounds) {
  if (!flow[id].expansion.empty()) return std::nullopt;
  const std::optional<DivisibleProduct> product = divisible_product(flow.graph(), flow.node(id));
  if (!product) return divide_heads(flow, id, bounds);
  if (product->columns != bounds.back()) return std::nullopt;
  return divide_columns(flow, id, *product, bounds);
}

std::optional<DividedOperation> divide_like(const Dataflow& flow, OperationId id, size_t slot,
                                            const Division& input) {
  const Operation& operation = flow[id];
  if (!operation.expansion.empty() || operation.outputs.size() != 1) return std::nullopt;
  if (auto heads = divide_heads(flow, id, input.bounds))
    return heads->inputs[slot] == input ? heads : std::nullopt;
  const Shape &from = flow.shape(operation.inputs[slot]), &to = flow.shape(operation.outputs[0]);
  DividedOperation divided{input};
  divided.inputs.resize(operation.inputs.size());
  if (is_elementwise(flow, id) && from == to) {
    for (size_t other = 0; other < operation.inputs.size(); ++other)
      divided.inputs[other] = broadcast_division(flow.shape(operation.inputs[other]), std::ssize(to), input);
    return divided;
  }
  if (slot != 0 || !std::holds_alternative<NodeForm>(operation.form)) return std::nullopt;
  divided.inputs[0] = input;
  const Node& node = flow.node(id);
  if (node.op == "Transpose") {
    const Fact* fact = &flow.fact(operation.inputs[0]);
    divided.output.axis = place_of(transpose_permutation({node, {&fact, 1}}), input.axis);
    return divided;
  }
  const std::optional<Division> reshaped =
      rule_of(node).is_view ? reshaped_division(from, to, input) : std::nullopt;
  if (!reshaped) return std::nullopt;
  divided.output = *reshaped;
  return divided;
}

}  // namespace cuelight
