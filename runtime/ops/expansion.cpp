#include "cuelight/runtime/ops/expansion.h"

#include "cuelight/runtime/ops/supported.h"

namespace cuelight {

Expansion::Expansion(const NodeFacts& node)
    : inputs_(node.input_count(), kNoValue), outputs_(node.node().outputs.size()) {
  graph_.name = node.node().name;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!node.has_input(index)) continue;
    inputs_[index] = graph_.values.add({});
    graph_.inputs.push_back({inputs_[index]});
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (node.has_output(index)) outputs_[index] = kNoValue;
  }
}

ValueId Expansion::input(size_t index) const { return index < inputs_.size() ? inputs_[index] : kNoValue; }

void Expansion::set_output(size_t index, ValueId value) {
  if (index < outputs_.size() && outputs_[index]) outputs_[index] = value;
}

ValueId Expansion::add(std::string_view op, std::vector<ValueId> inputs, std::vector<Attribute> attributes) {
  return add_with_outputs(1, op, std::move(inputs), std::move(attributes))[0];
}

std::vector<ValueId> Expansion::add_with_outputs(size_t count, std::string_view op,
                                                 std::vector<ValueId> inputs,
                                                 std::vector<Attribute> attributes) {
  // The fusions know a node by its number of inputs.
  while (!inputs.empty() && inputs.back() == kNoValue) inputs.pop_back();
  std::vector<ValueId> outputs(count);
  for (ValueId& output : outputs) output = graph_.values.add({});
  if (!find_rule(op))
    status_ = failure(ErrorKind::kInternal, "its expansion has the unknown operator {}", op);
  graph_.nodes.add({.name = graph_.name,
                    .op = std::string(op),
                    .opset = op.find('.') == std::string_view::npos ? kNewestOpset : 1,
                    .inputs = std::move(inputs),
                    .outputs = outputs,
                    .attributes = {std::move(attributes)}});
  return outputs;
}

ValueId Expansion::constant(Result<Tensor> tensor) {
  if (tensor) return graph_.values.add({.constant = std::move(*tensor)});
  status_ = Failure(tensor.error());
  return graph_.values.add({});
}

ValueId Expansion::scalar(float value) { return constant(Tensor::of<float>({}, {value})); }

ValueId Expansion::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::of<int64_t>({std::ssize(values)}, values));
}

ValueId Expansion::reshape(ValueId value, const Shape& shape) {
  return add("Reshape", {value, integers(shape)}, {{"allowzero", int64_t{1}}});
}

ValueId Expansion::transpose(ValueId value, std::vector<int64_t> order) {
  return add("Transpose", {value}, {{"perm", std::move(order)}});
}

ValueId Expansion::slice(ValueId value, int64_t axis, int64_t begin, int64_t end) {
  return add("Slice", {value, integers({begin}), integers({end}), integers({axis})});
}

ValueId Expansion::cast(ValueId value, DType dtype) {
  return add("Cast", {value}, {{"to", static_cast<int64_t>(dtype)}});
}

Result<Graph> Expansion::finish() && {
  CUELIGHT_TRY(status_);
  for (const std::optional<ValueId>& output : outputs_) {
    if (output == kNoValue) return failure(ErrorKind::kInternal, "its expansion leaves out an output");
    if (output) graph_.outputs.push_back({*output});
  }
  return std::move(graph_);
}

Result<Graph> expansion_of(const NodeFacts& node) {
  Expansion expansion(node);
  CUELIGHT_TRY(rule_of(node.node()).expand(node, expansion));
  return std::move(expansion).finish();
}

}  // namespace cuelight
