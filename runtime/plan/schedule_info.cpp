#include "cuelight/runtime/plan/schedule_info.h"

#include "cuelight/runtime/plan/schedule.h"

namespace cuelight {
namespace {

template <class Id>
std::vector<size_t> indices(const std::vector<Id>& ids) {
  std::vector<size_t> result(ids.size());
  std::ranges::transform(ids, result.begin(), index_of<Id>);
  return result;
}

StepInfo step_info(const Schedule& schedule, StepId id) {
  const Program& program = schedule.program;
  const Step& step = program.steps[id];
  const Task& task = schedule.placement.tasks[id];
  StepInfo info{.kernel = std::string(program.kernel_name(id)),
                .stream = index_of(task.stream),
                .task = schedule.wiring.task_index[id],
                .launch = index_of(task.launch),
                .cores = task.cores};
  info.name =
      step.main == kNoNode ? program.tensor_name(step.outputs[0]) : program.graph->nodes[step.main].name;
  if (const auto* send = std::get_if<SendForm>(&step.form)) {
    info.exchange = send->exchange.number + 1;
    info.sent_bytes = program.type_of(step.inputs[0]).byte_size();
  }
  if (const auto* receive = std::get_if<ReceiveForm>(&step.form))
    info.exchange = receive->exchange.number + 1;
  for (const NodeId node : step.nodes) info.nodes.push_back(program.graph->nodes[node].name);
  for (const SlotId slot : step.inputs) {
    if (slot == kNoSlot) continue;
    const Buffer& buffer = program.buffers[program.buffer_of(slot)];
    if (buffer.home != Buffer::Home::kConstant) info.inputs.emplace_back(program.tensor_name(slot));
  }
  info.after = indices(program.predecessors(id));
  std::ranges::reverse(info.after);
  for (const SlotId slot : step.outputs) {
    if (slot != kNoSlot) info.outputs.emplace_back(program.tensor_name(slot));
  }
  // The tensors inside an expansion have no names.
  std::erase(info.inputs, "");
  std::erase(info.outputs, "");
  return info;
}

// As a word and as a sentence.
std::pair<std::string, std::string> explain_cut(const Program& program, const LaunchOrigin& origin,
                                                const Launch& launch) {
  const std::string first = program.describe(launch.steps.front());
  switch (origin.cut) {
    case Cut::kObstacle:
      return {"obstacle", fmt::format("{} is not in the scope, and stands before {}",
                                      program.describe(origin.obstacle), first)};
    case Cut::kBypass:
      return {"bypass",
              fmt::format("the scope stays unfused, as {} is not in it and stands between its members",
                          program.describe(origin.obstacle))};
    case Cut::kDeadlock:
      return {"deadlock", fmt::format("keeping the cores up to {} could have deadlocked", first)};
    case Cut::kWidth:
      return {"width",
              fmt::format("{} takes another number of cores, and other streams can use the rest", first)};
    case Cut::kLength:
      return {"length", fmt::format("other runs get a turn at the cores before {}", first)};
    case Cut::kNone:
      break;
  }
  return {};
}

}  // namespace

const StepInfo* ScheduleInfo::find_step(size_t part, size_t stream, size_t task) const {
  size_t first_stream = streams;
  for (const StepInfo& step : steps) {
    if (step.part == part) first_stream = std::min(first_stream, step.stream);
  }
  const auto found = std::ranges::find_if(steps, [&](const StepInfo& step) {
    return step.part == part && step.stream - first_stream == stream && step.task == task;
  });
  return found == steps.end() ? nullptr : &*found;
}

ScheduleInfo schedule_info(const Schedule& schedule) {
  const auto& [program, placement, wiring, nanoseconds_from] = schedule;
  ScheduleInfo info{.streams = placement.stream_count,
                    .reserved_cores = wiring.reserved_cores,
                    .work_bytes = placement.arena_bytes};
  for (const SlotId output : program.outputs) info.output_types.push_back(program.type_of(output));
  for (const LaunchId id : wiring.launches.ids()) {
    const Launch& launch = wiring.launches[id];
    auto [cut, detail] = explain_cut(program, placement.origins[id], launch);
    info.launches.push_back({launch.name, indices(launch.steps), indices(launch.streams), launch.cores,
                             std::move(cut), std::move(detail)});
  }
  for (const Event& event : wiring.events) info.events.push_back({index_of(event.step)});
  for (const StepId id : program.steps.ids()) {
    info.steps.push_back(step_info(schedule, id));
    const Task& task = placement.tasks[id];
    const bool in_memory = wiring.launches[task.launch].steps.front() != id;
    for (const StepId awaited : task.waits)
      info.events[index_of(wiring.notifies[awaited])].waits.push_back({index_of(id), in_memory});
  }
  return info;
}

void append_schedule(ScheduleInfo& whole, ScheduleInfo next, bool own_streams) {
  const auto shift = [](std::vector<size_t>& ids, size_t by) {
    for (size_t& id : ids) id += by;
  };
  const size_t steps = whole.steps.size();
  const size_t first_stream = own_streams ? whole.streams : 0;
  for (StepInfo& step : next.steps) {
    shift(step.after, steps);
    step.stream += first_stream;
    step.launch += whole.launches.size();
    whole.steps.push_back(std::move(step));
  }
  for (LaunchInfo& launch : next.launches) {
    shift(launch.steps, steps);
    shift(launch.streams, first_stream);
    whole.launches.push_back(std::move(launch));
  }
  for (EventInfo& event : next.events) {
    event.after_step += steps;
    for (EventInfo::Wait& wait : event.waits) wait.step += steps;
    whole.events.push_back(std::move(event));
  }
  whole.streams = std::max(whole.streams, first_stream + next.streams);
  whole.reserved_cores = std::max(whole.reserved_cores, next.reserved_cores);
  whole.work_bytes =
      own_streams ? whole.work_bytes + next.work_bytes : std::max(whole.work_bytes, next.work_bytes);
}

}  // namespace cuelight
