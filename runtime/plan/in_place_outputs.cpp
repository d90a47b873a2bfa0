#include "cuelight/runtime/plan/in_place_outputs.h"

#include "cuelight/runtime/plan/clocks.h"

namespace cuelight {
namespace {

// Whether the first input's bytes are the start of the output's.
bool keeps_first_input(const Program& program, const Step& step) {
  const Shape &before = program.type_of(step.inputs[0]).shape,
              &after = program.type_of(step.outputs[0]).shape;
  if (step.layout != Layout::kPlain || before.size() != after.size()) return false;
  const auto longer = std::ranges::mismatch(before, after).in1;
  return longer == before.end() || element_count({before.begin(), longer}) == 1;
}

bool is_last_reader(const Schedule& schedule, StepId writer, BufferId buffer) {
  const Clocks clocks(schedule.placement);
  size_t unordered_reads = 0;
  for (const StepId step : schedule.program.steps.ids()) {
    schedule.program.for_each_read(step, [&](BufferId read) {
      if (read == buffer && !clocks.precedes(step, writer)) ++unordered_reads;
    });
  }
  return unordered_reads == 1;
}

bool scatters(const Node& node) {
  constexpr std::array<std::string_view, 4> kScatters{"Scatter", "ScatterElements", "ScatterND",
                                                      "TensorScatter"};
  return std::ranges::count(kScatters, node.op) > 0;
}

}  // namespace

bool updates_first_input(const Form& form, const Node& node) {
  return std::holds_alternative<CopyForm>(form) ||
         (std::holds_alternative<NodeForm>(form) && !node.custom_rule &&
          (node.op == "Concat" || scatters(node)));
}

std::vector<InPlaceOutput> find_in_place_outputs(const Schedule& schedule) {
  const Program& program = schedule.program;
  std::vector<InPlaceOutput> found;
  if (program.device != DeviceKind::kCpu) return found;
  for (uint32_t port = 0; port < program.outputs.size(); ++port) {
    const StepId writer = program.buffers[program.buffer_of(program.outputs[port])].writer;
    const Step& step = program.steps[writer];
    if (!updates_first_input(step.form, program.node_of(step))) continue;
    const BufferId first = program.buffer_of(step.inputs[0]);
    const Buffer& input = program.buffers[first];
    if (input.home != Buffer::Home::kInput || !keeps_first_input(program, step)) continue;
    // Only a scatter changes what another step reads.
    if (scatters(program.node_of(step)) && !is_last_reader(schedule, writer, first)) continue;
    if (std::ranges::count(found, input.port, &InPlaceOutput::input) == 0)
      found.push_back({input.port, port});
  }
  return found;
}

}  // namespace cuelight
