#include "cuelight/runtime/stages/custom_nodes.h"

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/custom/custom_rule.h"

namespace cuelight {

Result<StageValues> run_custom_node(const Graph& graph, const Node& node, const StageValues& inputs,
                                    const Evaluate& evaluate, const StopCheck& stop_check) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> present(inputs.size());
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (node.inputs[slot] == kNoValue) continue;
    CUELIGHT_ASSIGN(const Tensor given, inputs[slot].tensor("an input"));
    if (!is_element_type(given.dtype())) return invalid("input {} must be a tensor", slot);
    CUELIGHT_ASSIGN(const Tensor tensor, cast_tensor(given, rounded(given.dtype()), evaluate));
    present[slot] = &(facts[slot] = {tensor.type(), tensor});
  }
  const OpRule& rule = rule_of(node);
  const NodeFacts node_facts(node, present);
  const auto run_kernel = [&](const Typing& typing) {
    return evaluate_typed(rule, node_facts, typing, evaluate);
  };
  CUELIGHT_ASSIGN(const std::vector<Tensor> outputs,
                  rule.on_host
                      ? rule.on_host(node_facts, stop_check)
                      : infer_types(rule, node_facts, Rounding::kEachNode, evaluate).and_then(run_kernel));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (node_facts.has_output(index))
      CUELIGHT_TRY(check_declared_output(graph, node, index, outputs[index].dtype()));
  }
  return StageValues(outputs.begin(), outputs.end());
}

}  // namespace cuelight
