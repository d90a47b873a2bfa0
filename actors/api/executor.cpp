#include "cuelight/actors/api/executor.h"

#include "cuelight/actors/api/background_run.h"
#include "cuelight/actors/api/describe_by_running.h"
#include "cuelight/actors/observe/observation.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Result<Answer> Executor::run(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                             RunSubscribers subscribers, const LaunchOrder& order) const {
  if (subscribers.empty() && !order && is_one_request()) return ask(id, request, settings);
  // Subscribers and stages read the inputs and the outputs.
  if (const Status copied = copy_inputs_to_host(*request, true); !copied) {
    end_run(subscribers);
    return Failure(copied.error());
  }
  request->keep_on_device.clear();
  if (subscribers.empty()) return execute(id, request, settings, order);

  Observation observation(id, std::move(subscribers), *model_.plan->graph, *request, settings.cancel,
                          model_.runtime->services);
  request->observation = &observation;
  Result<Answer> answer = execute(id, request, settings, order);
  const auto answered = std::chrono::steady_clock::now();
  observation.end(answer);
  if (answer)
    answer->time_on_subscribers =
        observation.time_on_subscribers() + (std::chrono::steady_clock::now() - answered);
  return answer;
}

void Executor::start(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                     RunSubscribers subscribers) const {
  if (subscribers.empty() && is_one_request()) return submit(id, request, settings);
  run_in_background(model_, id, request, settings, std::move(subscribers));
}

Result<ScheduleInfo> Executor::describe(RunId id, const std::shared_ptr<Request>& request,
                                        RunSettings settings) const {
  if (model_.info.has_stages) return describe_by_running(model_, id, request, settings);
  settings.schedule_only = true;
  CUELIGHT_ASSIGN(const Answer answer, ask(id, request, settings));
  return answer.outline ? *answer.outline : *answer.schedule->info();
}

void Executor::submit(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings) const {
  if (const Status ready = prepare(*request, settings); !ready)
    return request->finish(Failure(ready.error()));
  send_request(actor_, id, request, settings);
}

Result<Answer> Executor::ask(RunId id, const std::shared_ptr<Request>& request,
                             const RunSettings& settings) const {
  return model_.runtime->await<Answer>(id, [&](auto answer) {
    request->answer = std::move(answer);
    submit(id, request, settings);
  });
}

Result<Answer> Executor::ask_for_schedule(Feeds inputs, const LoadDeadline& deadline, uint32_t stage) const {
  const auto request = std::make_shared<Request>();
  request->stage = stage;
  request->inputs = std::move(inputs);
  return ask(model_.runtime->services.new_run(), request,
             {.timeout = deadline.time_left(),
              .priority = model_.priority,
              .schedule_only = true,
              .cancel = deadline.cancel()});
}

Status Executor::copy_inputs_to_host(Request& request, bool all) const {
  for (size_t port = 0; port < request.inputs.size(); ++port) {
    std::optional<Tensor>& input = request.inputs[port];
    if (!input || input->is_on_host()) continue;
    const Graph& graph = *model_.plan->graph;
    const bool is_known = port < request.known.size() && request.known[port];
    if (!all && !is_known && !graph.values[graph.inputs[port].value].decides_shape) continue;
    Result<Tensor> copy = model_.runtime->device->on_host(*input);
    if (!copy)
      return within(fmt::format("the state of input '{}'", printable(graph.inputs[port].port.name)),
                    copy.error());
    input = std::move(*copy);
  }
  return {};
}

}  // namespace cuelight
