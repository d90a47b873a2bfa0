#include "cuelight/actors/api/call.h"
#include "cuelight/actors/api/guided_run.h"
#include "cuelight/actors/api/staged_run.h"
#include "cuelight/actors/observe/observation.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// A link may hold a tensor for seconds after its run has been answered, so it gets none of the caller's.
Status copy_for_links(Request& request, const RunSettings& settings) {
  constexpr size_t kBytesBetweenChecks = size_t{8} << 20;  // Some milliseconds.
  const Instant used_since = std::chrono::steady_clock::now() - request.time_used;
  for (size_t port = 0; port < request.inputs.size(); ++port) {
    std::optional<Tensor>& input = request.inputs[port];
    if (!input || (settings.schedule_only && !request.known[port])) continue;
    CUELIGHT_ASSIGN(Tensor copy, Tensor::allocate(input->type()));
    const std::span<const std::byte> bytes = input->bytes();
    for (size_t done = 0; done < bytes.size(); done += kBytesBetweenChecks) {
      if (done > 0 && settings.cancel.stop_requested())
        return failure(ErrorKind::kCancelled, "the run was cancelled; its inputs were being copied");
      if (done > 0 && request.time_used > settings.timeout)
        return failure(ErrorKind::kTimedOut, "{}; its inputs were being copied",
                       past_deadline(settings.timeout).message);
      std::ranges::copy(bytes.subspan(done, std::min(kBytesBetweenChecks, bytes.size() - done)),
                        copy.mutable_data() + done);
      request.time_used = std::chrono::steady_clock::now() - used_since;
    }
    input = std::move(copy);
  }
  return {};
}

// Those whose data is read outside the device: `all`, or the ones that a schedule is made from.
Status bring_inputs_to_host(Request& request, const Model::State& model, bool all) {
  for (size_t port = 0; port < request.inputs.size(); ++port) {
    std::optional<Tensor>& input = request.inputs[port];
    if (!input || input->is_on_host()) continue;
    const Graph& graph = *model.plan->graph;
    const bool is_known = port < request.known.size() && request.known[port];
    if (!all && !is_known && !graph.values[graph.inputs[port].value].decides_shape) continue;
    Result<Tensor> copy = model.runtime->device->on_host(*input);
    if (!copy)
      return within(fmt::format("the state of input '{}'", printable(graph.inputs[port].port.name)),
                    copy.error());
    input = std::move(*copy);
  }
  return {};
}

}  // namespace

Model::State::~State() {
  gate.close();
  if (actor) shut_down([] {});
}

void Model::State::shut_down(std::function<void()> done) {
  {
    const std::lock_guard lock(runtime->models_mutex);
    runtime->models.erase(this);
  }
  states.clear();  // First, so that a value which nobody else holds is not fetched from a worker.
  const auto request = std::make_shared<Reply<void>>();
  request->answer = [done = std::move(done), held = memory](const Status&) {
    held->release();
    done();
  };
  runtime->tell(std::exchange(actor, {}), QuitModelMessage::make({}, request));
}

void Model::State::unload(Runs runs) {
  if (runs == Runs::kCancel) unloading.request_stop();
  gate.close();
  std::call_once(unloaded, [this] {
    std::ignore = runtime->await<void>(runtime->services.new_run(),
                                       [&](auto answer) { shut_down([answer] { answer({}); }); });
    plan.reset();
    staging.reset();
    pool.reset();
  });
  gone.request_stop();
}

void Model::State::submit(RunId run, const std::shared_ptr<Request>& request,
                          const RunSettings& settings) const {
  if (is_on_workers) request->known = shape_inputs;
  const Status ready =
      is_on_workers ? copy_for_links(*request, settings) : bring_inputs_to_host(*request, *this, false);
  if (!ready) return request->finish(Failure(ready.error()));
  send_request(actor, run, request, settings);
}

Result<Answer> Model::State::ask(RunId run, const std::shared_ptr<Request>& request,
                                 const RunSettings& settings) const {
  return runtime->await<Answer>(run, [&](auto answer) {
    request->answer = std::move(answer);
    submit(run, request, settings);
  });
}

Result<Answer> Model::State::ask_for_schedule(Feeds inputs, const LoadDeadline& deadline) const {
  const auto request = std::make_shared<Request>();
  request->stage = staging ? *staging->opening() : 0;
  request->inputs = staging ? staging->for_opening(inputs) : std::move(inputs);
  return ask(runtime->services.new_run(), request,
             {.timeout = deadline.time_left(),
              .priority = priority,
              .schedule_only = true,
              .cancel = deadline.cancel()});
}

Result<Answer> Model::State::ask_with_schedule(
    RunId run, const std::shared_ptr<Request>& request, const RunSettings& settings,
    const std::function<void(const SharedSchedule&)>& use_schedule) const {
  const auto begin = std::chrono::steady_clock::now();
  const auto first = std::make_shared<Request>();
  first->stage = request->stage;
  first->inputs = request->inputs;
  first->known = request->known;
  first->account = request->account;
  first->time_used = request->time_used;
  if (request->observation) first->time_used -= request->observation->time_on_subscribers();
  RunSettings for_schedule = settings;
  for_schedule.schedule_only = true;
  CUELIGHT_ASSIGN(const Answer scheduled, ask(runtime->services.new_run(), first, for_schedule));
  request->schedule = scheduled.schedule;
  request->time_used += std::chrono::steady_clock::now() - begin;
  use_schedule(request->schedule);
  return ask(run, request, settings);
}

void Model::State::start(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                         RunSubscribers subscribers) const {
  if (subscribers.empty() && !staging) return submit(id, request, settings);
  guide_run(*this, id, request, settings, std::move(subscribers));
}

Result<Answer> Model::State::run(RunId id, const std::shared_ptr<Request>& request,
                                 const RunSettings& settings, RunSubscribers subscribers,
                                 const LaunchOrder& order) const {
  if (subscribers.empty() && !order && !staging) return ask(id, request, settings);
  // Subscribers and stages read the inputs and the outputs.
  CUELIGHT_TRY(bring_inputs_to_host(*request, *this, true));
  request->keep_on_device.clear();
  std::optional<Observation> observation;
  if (!subscribers.empty()) {
    request->observation = &observation.emplace(id, std::move(subscribers), *plan->graph, *request,
                                                settings.cancel, runtime->services);
  }
  Result<Answer> answer;
  if (staging || is_on_workers) {
    if (observation) observation->begin(nullptr);
    answer = staging ? run_in_stages(*this, *request, settings) : ask(id, request, settings);
  } else {
    answer = ask_with_schedule(id, request, settings, [&](const SharedSchedule& bound) {
      if (order) request->launch_order = order(bound->schedule());
      if (observation) observation->begin(bound);
    });
  }
  if (!observation) return answer;
  const auto answered = std::chrono::steady_clock::now();
  observation->end(answer);
  if (answer)
    answer->time_on_subscribers =
        observation->time_on_subscribers() + (std::chrono::steady_clock::now() - answered);
  return answer;
}

Result<ModelLocation> Model::State::whereabouts(bool waits_until_placed, Instant deadline,
                                                const std::stop_token& cancel) const {
  const RunId run = runtime->services.new_run();
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  return runtime->await<ModelLocation>(run, [&](auto answer) {
    const auto question = std::make_shared<LocationRequest>();
    question->deadline = deadline;
    question->answer = std::move(answer);
    actor.send(AskPartsMessage::make(run, question, waits_until_placed));
    on_cancel.emplace(cancel, [this, run] { actor.send(cancel_frame(run)); });
  });
}

const ModelInfo& Model::info() const { return state_->info; }

Result<Outputs> Model::run(std::span<const NamedTensor> inputs, const RunOptions& options) const {
  return guarded([&]() -> Result<Outputs> {
    Call call(*state_);
    CUELIGHT_TRY(call.prepare(inputs, options));
    return call.run();
  });
}

Result<ScheduleInfo> Model::describe(std::span<const NamedTensor> inputs) const {
  return guarded([&]() -> Result<ScheduleInfo> {
    Call call(*state_);
    CUELIGHT_TRY(call.prepare(inputs, {}));
    return call.describe();
  });
}

Result<std::vector<PartInfo>> Model::parts() const {
  return guarded([&]() -> Result<std::vector<PartInfo>> {
    CUELIGHT_ASSIGN(const CallCounter::Pass pass, state_->gate.enter());
    if (!state_->is_on_workers) return {};
    CUELIGHT_ASSIGN(ModelLocation found, state_->whereabouts(false));
    return std::move(found.parts);
  });
}

void Model::unload(Runs runs) const { state_->unload(runs); }

std::stop_token Model::unloaded() const { return state_->gone.get_token(); }

}  // namespace cuelight
