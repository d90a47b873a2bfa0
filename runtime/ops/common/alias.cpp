#include "cuelight/runtime/ops/common/alias.h"

#include "cuelight/runtime/ops/supported.h"

namespace cuelight {
namespace {

size_t inputs_taken_by(const OpRule& rule, const NodeFacts& node) {
  return std::min(node.input_count(), static_cast<size_t>(rule.inputs.max));
}

std::string_view namesake_of(const NodeFacts& node) {
  const std::string_view op = node.node().op;
  return op.substr(op.rfind('.') + 1);
}

}  // namespace

Result<Types> infer_as(std::string_view op, const NodeFacts& node) {
  const OpRule& rule = *find_rule(op);
  Node renamed = node.node();
  renamed.op = op;
  renamed.opset = kNewestOpset;
  return rule.infer({renamed, node.inputs().first(inputs_taken_by(rule, node))});
}

ValueId add_as(std::string_view op, const NodeFacts& node, Expansion& expansion) {
  const OpRule& rule = *find_rule(op);
  std::vector<ValueId> inputs(inputs_taken_by(rule, node));
  for (size_t index = 0; index < inputs.size(); ++index) inputs[index] = expansion.input(index);
  std::vector<Attribute> attributes = node.attributes().all;
  std::erase_if(attributes, [&](const Attribute& attribute) {
    return std::ranges::count(rule.attributes, attribute.name, &AttributeRule::name) == 0;
  });
  return expansion.add(op, std::move(inputs), std::move(attributes));
}

Result<Types> infer_as_namesake(const NodeFacts& node) { return infer_as(namesake_of(node), node); }

Status expand_as_namesake(const NodeFacts& node, Expansion& expansion) {
  expansion.set_output(0, add_as(namesake_of(node), node, expansion));
  return {};
}

}  // namespace cuelight
