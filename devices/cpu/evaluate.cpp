#include "cuelight/devices/cpu/evaluate.h"

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight::cpu {

Result<Tensor> relaid_into(Layout layout, const Tensor& tensor) {
  const Node no_node;
  const Form form = RelayoutForm{};
  const Fact fact{tensor.type()};
  const Fact* input = &fact;
  const TensorType* output = &tensor.type();
  const Tensor* data = &tensor;
  CUELIGHT_ASSIGN(std::vector<Tensor> outputs,
                  run_alone(Binding(no_node, {{&input, 1}, {&output, 1}}, form, layout, nullptr), {&data, 1},
                            check_stop));
  return std::move(outputs[0]);
}

Result<std::vector<Tensor>> evaluate(const NodeFacts& node, const Types& types) {
  std::vector<const TensorType*> outputs(types.size());
  for (size_t index = 0; index < types.size(); ++index)
    outputs[index] = node.has_output(index) ? &types[index] : nullptr;
  std::vector<const Fact*> inputs(node.inputs().begin(), node.inputs().end());
  std::vector<const Tensor*> data(inputs.size());
  for (size_t index = 0; index < data.size(); ++index) data[index] = node.constant(index);
  const auto run_in = [&](Layout layout) {
    const Form form;
    return run_alone(Binding(node.node(), {inputs, outputs}, form, layout, nullptr), data, check_stop);
  };
  if (rule_of(node.node()).layout != LayoutUse::kChannelsLast) return run_in(Layout::kPlain);

  CUELIGHT_ASSIGN(const Tensor feature_map, relaid_into(Layout::kChannelsLast, *data[0]));
  const Fact without_plain_data{feature_map.type()};
  inputs[0] = &without_plain_data;
  data[0] = &feature_map;
  CUELIGHT_ASSIGN(std::vector<Tensor> results, run_in(Layout::kChannelsLast));
  for (Tensor& result : results) {
    CUELIGHT_ASSIGN(result, relaid_into(Layout::kPlain, result));
  }
  return results;
}

}  // namespace cuelight::cpu
