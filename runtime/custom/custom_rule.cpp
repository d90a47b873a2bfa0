#include "cuelight/runtime/custom/custom_rule.h"

#include "cuelight/runtime/custom/node_view.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<Types> infer_custom(const NodeFacts& node) {
  std::vector<CustomType> given;
  CUELIGHT_TRY(call_users_code(
      [&] { given = rule_of(node.node()).custom->infer(CustomNodeView(node.node(), node.inputs())); }));
  Types types(given.size());
  for (size_t index = 0; index < types.size(); ++index) {
    CUELIGHT_ASSIGN(types[index], checked_output_type(index, given[index]));
  }
  return types;
}

bool custom_gives_strings(const Node& node, size_t output) {
  return std::ranges::count(rule_of(node).custom->string_outputs, output) > 0;
}

// A call of an operator that has no shape rule.
class CustomHostCall final : public CustomNodeView {
 public:
  CustomHostCall(const NodeFacts& node, const StopCheck& stop_check)
      : CustomNodeView(node.node(), node.inputs()),
        stop_check_(stop_check),
        outputs_(node.node().outputs.size()) {}

  bool is_stopped() override {
    if (going_on_ && stop_check_) going_on_ = stop_check_();
    return !going_on_;
  }

  Result<std::vector<Tensor>> run() {
    const Status computed = call_users_code([this] { rule_of(facts_.node()).custom->compute(*this); });
    CUELIGHT_TRY(Status(going_on_));
    CUELIGHT_TRY(Status(computed));
    std::vector<Tensor> tensors(outputs_.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (!has_output(index)) continue;
      if (!outputs_[index]) return invalid("the operator has not made output {}", index);
      tensors[index] = std::move(*outputs_[index]);
    }
    return tensors;
  }

 private:
  const std::byte* input_data(size_t index) const override { return facts_.constant(index)->data(); }

  Output output_at(size_t index) const override {
    if (!outputs_[index]) return CustomNodeView::output_at(index);
    return {outputs_[index]->type(), const_cast<std::byte*>(outputs_[index]->data())};
  }

  void keep_output(size_t index, const std::function<Result<Tensor>()>& make) override {
    if (outputs_[index]) throw CustomCallError(invalid("the operator makes output {} twice", index));
    Result<Tensor> made = make();
    if (!made) throw CustomCallError(Failure(made.error()));
    // The stages of the nodes that read it were chosen by this.
    if (const bool is_listed = custom_gives_strings(facts_.node(), index);
        is_listed != (made->dtype() == DType::kString)) {
      throw CustomCallError(invalid("output {} is {}, but it is {}in the operator's `string_outputs`", index,
                                    to_string(made->type()), is_listed ? "" : "not "));
    }
    outputs_[index] = std::move(*made);
  }

  const StopCheck& stop_check_;
  Status going_on_;
  std::vector<std::optional<Tensor>> outputs_;
};

Result<std::vector<Tensor>> run_custom_on_host(const NodeFacts& node, const StopCheck& stop_check) {
  return CustomHostCall(node, stop_check).run();
}

}  // namespace

std::shared_ptr<const OpRule> make_custom_rule(CustomOperator op) {
  const auto owner = std::make_shared<std::pair<CustomOperator, OpRule>>(std::move(op), OpRule());
  auto& [custom, rule] = *owner;
  rule.name = custom.name;
  rule.since = custom.since;
  rule.inputs = {custom.inputs.min, custom.inputs.max};
  rule.outputs = {custom.outputs.min, custom.outputs.max};
  rule.custom = &custom;
  rule.shape_inputs = custom.shape_inputs;
  if (custom.infer) {
    rule.infer = infer_custom;
  } else {
    rule.on_host = run_custom_on_host;
    rule.gives_strings = custom_gives_strings;
  }
  return {owner, &rule};
}

std::optional<DType> declared_dtype(const Graph& graph, ValueId value) {
  const auto found = std::ranges::find(graph.outputs, value, &GraphPort::value);
  return found == graph.outputs.end() ? std::nullopt : found->port.dtype;
}

Status check_declared_output(const Graph& graph, const Node& node, size_t output, DType dtype) {
  const ValueId value = node.outputs[output];
  const DType declared = declared_dtype(graph, value).value_or(dtype);
  if (declared == dtype) return {};
  return invalid("output {} is {}, but the model declares '{}' as {}", output, name_of(dtype),
                 printable(graph.values[value].name), name_of(declared));
}

}  // namespace cuelight
