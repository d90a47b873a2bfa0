#include "cuelight/actors/api/executor.h"

#include <set>

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/api/subscription_state.h"
#include "cuelight/actors/observe/observation.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Each blocks a thread. The limit is for each model, so that one's long runs hold up no other's.
constexpr size_t kMostBackgroundRuns = 64;

// A run that has no caller, but is observed or has stages. It takes one of the runtime's run threads. While
// the model's share of those is busy it waits in the run order, which enforces its deadline.
struct BackgroundRun {
  void run() {
    request->time_used += std::chrono::steady_clock::now() - asked;
    end(guarded([&] { return model.executor->run(id, request, settings, std::exchange(subscribers, {})); }));
  }

  // The runtime may end with the answer, so all that uses it ends first.
  void end(Result<Answer> result) {
    end_run(std::exchange(subscribers, {}));
    ticket.reset();
    request.reset();
    std::exchange(answer, nullptr)(std::move(result));
  }

  const Model::State& model;
  RunId id;
  std::shared_ptr<Request> request;
  RunSettings settings;
  RunSubscribers subscribers;
  std::function<void(Result<Answer>)> answer;
  std::unique_ptr<OrderTicket> ticket;
  Instant asked = std::chrono::steady_clock::now();
};

class ScheduleJoiner final : public Subscriber {
 public:
  Result<Interest> attach(const ObservedModel& /*model*/) override { return Interest{.timeline = true}; }

  Status run_ended(const RunReport& report) override {
    std::vector<std::string_view> workers;
    std::set<std::pair<std::string_view, std::optional<uint32_t>>> seen;
    ScheduleInfo of_part;
    for (const PartReport& part : report.parts) {
      if (!part.schedule || !seen.emplace(part.worker, part.stage).second) continue;
      if (workers.empty() || workers.back() != part.worker) {
        append_schedule(joined, std::exchange(of_part, {}), true);
        workers.push_back(part.worker);
      }
      ScheduleInfo schedule = *part.schedule;
      for (StepInfo& step : schedule.steps) {
        step.part = workers.size() - 1;
        step.stage = seen.size() - 1;
      }
      append_schedule(of_part, std::move(schedule), false);
    }
    append_schedule(joined, std::move(of_part), true);
    return {};
  }

  ScheduleInfo joined;
};

// For a model that has stages, here or on workers: the first schedule of each stage that a run comes to.
Result<ScheduleInfo> describe_by_running(const Model::State& model, RunId id,
                                         const std::shared_ptr<Request>& request,
                                         const RunSettings& settings) {
  CUELIGHT_TRY(model.expect_graph());
  const auto joiner = std::make_shared<ScheduleJoiner>();
  CUELIGHT_ASSIGN(const auto subscription,
                  Subscription::State::create(model.runtime, {model.plan->graph}, joiner));
  CUELIGHT_ASSIGN(const Answer answer,
                  model.executor->run(id, request, settings,
                                      {{subscription->channel, subscription->channel->begin_run()}}));
  CUELIGHT_TRY(subscription->detach());
  ScheduleInfo joined = std::move(joiner->joined);
  std::ranges::transform(answer.outputs, std::back_inserter(joined.output_types), &Tensor::type);
  return joined;
}

}  // namespace

Result<Answer> Executor::run(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                             RunSubscribers subscribers, const LaunchOrder& order) const {
  if (subscribers.empty() && !order) {
    if (is_one_request()) return ask(id, request, settings);
    if (std::optional<Result<Answer>> answer = try_in_place(id, *request, settings))
      return std::move(*answer);
  }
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
  const auto run = std::make_shared<BackgroundRun>(
      BackgroundRun{model_, id, request, settings, std::move(subscribers),
                    std::exchange(request->answer, nullptr), std::make_unique<OrderTicket>(*model_.runtime)});
  const auto granted = [run](Status status) {
    // The system may refuse another thread.
    if (status)
      status = guarded([&] { return run->model.runtime->run_threads.push([run] { run->run(); }), Status(); });
    if (!status) run->end(Failure(status.error()));
  };
  run->ticket->request_access({model_.run_threads_resource}, settings, granted, kMostBackgroundRuns,
                              request->time_used);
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
    if (!all && !is_known && !cache_rows_of(*input) && !graph.values[graph.inputs[port].value].decides_shape)
      continue;
    Result<Tensor> copy = model_.runtime->device->on_host(*input);
    if (!copy)
      return within(fmt::format("the state of input '{}'", printable(graph.inputs[port].port.name)),
                    copy.error());
    input = std::move(*copy);
  }
  return {};
}

}  // namespace cuelight
