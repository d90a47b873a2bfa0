#include "cuelight/actors/api/local_executor.h"

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/device/stream_allocator.h"
#include "cuelight/actors/model/model_actor.h"
#include "cuelight/actors/observe/observation.h"

namespace cuelight {

LocalExecutor::LocalExecutor(const Model::State& model, std::shared_ptr<ScheduleBuilder> builder)
    : Executor(model, model.runtime->actors->spawn(
                          make_model_actor(model.info.name, std::move(builder),
                                           model.pool ? model.pool->state().id : StreamAllocator::kDevicePool,
                                           model.runtime->device_actor, model.runtime->services))) {}

Result<Executor::ScheduleAhead> LocalExecutor::schedule_ahead(Feeds inputs,
                                                              const LoadDeadline& deadline) const {
  CUELIGHT_ASSIGN(const Answer answer, ask_for_schedule(std::move(inputs), deadline));
  const Program& program = answer.schedule->schedule().program;
  std::vector<TensorType> types;
  for (const SlotId output : program.outputs) types.push_back(program.type_of(output));
  return ScheduleAhead{answer.schedule, std::move(types)};
}

Result<ModelLocation> LocalExecutor::locate(const LoadDeadline* /*load*/) const {
  const Device& device = *model_.runtime->device;
  return ModelLocation{.device = device.name(), .instruction_set = device.instruction_set()};
}

void LocalExecutor::keep_states(Request& request) const {
  request.keep_on_device.resize(model_.plan->graph->outputs.size());
  for (const StatePorts& state : model_.plan->options.states) request.keep_on_device[state.output] = true;
}

Result<SharedSchedule> LocalExecutor::schedule_for(const Request& request, RunSettings settings) const {
  const auto first = std::make_shared<Request>();
  first->stage = request.stage;
  first->inputs = request.inputs;
  first->known = request.known;
  first->account = request.account;
  first->shard = request.shard;
  first->time_used = request.time_used;
  if (request.observation) first->time_used -= request.observation->time_on_subscribers();
  settings.schedule_only = true;
  CUELIGHT_ASSIGN(Answer scheduled, ask(model_.runtime->services.new_run(), first, settings));
  first->inputs.clear();  // See CarriedBlocks.
  return std::move(scheduled.schedule);
}

Result<Answer> LocalExecutor::ask_with_schedule(
    RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
    const std::function<void(const SharedSchedule&)>& use_schedule) const {
  const auto begin = std::chrono::steady_clock::now();
  CUELIGHT_ASSIGN(request->schedule, schedule_for(*request, settings));
  request->time_used += std::chrono::steady_clock::now() - begin;
  use_schedule(request->schedule);
  return ask(id, request, settings);
}

Result<Answer> LocalExecutor::execute(RunId id, const std::shared_ptr<Request>& request,
                                      const RunSettings& settings, const LaunchOrder& order) const {
  return ask_with_schedule(id, request, settings, [&](const SharedSchedule& bound) {
    if (order) request->launch_order = order(bound->schedule());
    if (request->observation) request->observation->begin(bound);
  });
}

Status LocalExecutor::prepare(Request& request, const RunSettings& /*settings*/) const {
  return copy_inputs_to_host(request, false);
}

}  // namespace cuelight
