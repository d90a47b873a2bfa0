#include "cuelight/runtime/plan/program.h"

namespace cuelight {

const Node& Program::node_of(const Step& step) const {
  static const Node kNoMainNode;
  if (step.inner) return *step.inner;
  return step.main == kNoNode ? kNoMainNode : graph->nodes[step.main];
}

std::string_view Program::kernel_name(StepId step) const {
  return form_name(steps[step].form, node_of(steps[step]).op);
}

std::string_view Program::tensor_name(SlotId slot) const {
  const ValueId value = slots[slot].tensor();
  return graph->values.has(value) ? graph->values[value].name : std::string_view();
}

std::string Program::describe(StepId step) const {
  if (steps[step].main != kNoNode) return cuelight::describe(graph->nodes[steps[step].main]);
  const bool converts = std::holds_alternative<ConvertForm>(steps[step].form);
  return fmt::format("the {} of tensor '{}'", converts ? "conversion" : "copy",
                     tensor_name(steps[step].outputs[0]));
}

std::vector<StepId> Program::predecessors(StepId step) const {
  std::vector<StepId> writers;
  for_each_read(step, [&](BufferId buffer) {
    if (buffers[buffer].writer != kNoStep) writers.push_back(buffers[buffer].writer);
  });
  std::ranges::sort(writers, std::greater());
  writers.erase(std::unique(writers.begin(), writers.end()), writers.end());
  return writers;
}

}  // namespace cuelight
