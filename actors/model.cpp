#include "cuelight/actors/guarded.h"
#include "cuelight/actors/lease_desk.h"
#include "cuelight/actors/model_actor.h"
#include "cuelight/actors/observation.h"
#include "cuelight/actors/state.h"
#include "cuelight/actors/workshop.h"

namespace cuelight {
namespace {

ModelInfo info_of(const Graph& graph, const std::filesystem::path& path) {
  ModelInfo info{.name = graph.name.empty() ? path.stem().string() : graph.name,
                 .nodes = graph.nodes.size(),
                 .weight_bytes = weight_bytes(graph)};
  for (const GraphPort& input : graph.inputs) info.inputs.push_back(input.port);
  for (const GraphPort& output : graph.outputs) info.outputs.push_back(output.port);
  return info;
}

}  // namespace

Result<std::shared_ptr<Model::State>> Model::State::create(std::shared_ptr<Runtime::State> runtime, Plan plan,
                                                           const std::filesystem::path& path,
                                                           const ModelOptions& options) {
  const StreamPool::State* pool = options.pool ? &options.pool->state() : nullptr;
  if (pool && pool->runtime != runtime) return invalid("the pool belongs to another runtime");
  Result<Directives> directives = resolve_options(*plan.graph, plan.options.schedule);
  if (!directives) return within(path.string(), directives.error());

  const auto model = std::make_shared<State>();
  model->pool = options.pool;
  model->priority = options.priority;
  model->plan = std::make_shared<Plan>(plan);
  model->graph = plan.graph;
  model->file_stem = path.stem();
  model->info = info_of(*plan.graph, path);
  auto workshop = std::make_shared<Workshop>(std::move(plan), std::move(*directives),
                                             pool ? pool->limits : runtime->device_pool,
                                             runtime->device_actor, runtime->services);
  model->actor = runtime->actors->spawn(make_model_actor(model->info.name, std::move(workshop),
                                                         pool ? pool->id : LeaseDesk::kDevicePool,
                                                         runtime->device_actor, runtime->services));
  model->runtime = std::move(runtime);
  return model;
}

Model::State::~State() {
  if (actor) runtime->tell(actor, quit_frame());
}

void Model::State::submit(RunId run, std::shared_ptr<Request> request, const RunOptions& options,
                          bool schedule_only) const {
  const auto fill = [&](auto out) {
    auto fields = out.initSubmit();
    fields.setTimeoutNanos(options.timeout.count());
    fields.setScheduleOnly(schedule_only);
    fields.setPriority(options.stream ? options.stream->state().priority.value_or(priority) : priority);
    fields.setOwnStream(options.stream ? options.stream->id() : 0);
  };
  actor.send(make_frame(run, fill, std::move(request)));
}

Result<Answer> Model::State::ask(RunId run, std::shared_ptr<Request> request, const RunOptions& options,
                                 bool schedule_only) const {
  if (options.timeout.count() <= 0) return invalid("the timeout must be more than zero");
  if (options.stream && options.stream->state().pool.runtime != runtime)
    return invalid("the stream belongs to another runtime");
  if (options.cancel.stop_requested())
    return failure(ErrorKind::kCancelled, "the run was cancelled before it began");

  const auto cancel = [&] { actor.send(make_frame(run, [](auto out) { out.setCancel(); })); };
  std::optional<std::stop_callback<decltype(cancel)>> on_cancel;
  return runtime->await<Answer>(run, [&](auto answer) {
    request->answer = std::move(answer);
    submit(run, std::move(request), options, schedule_only);
    on_cancel.emplace(options.cancel, cancel);  // Only now would the model know which run is meant.
  });
}

Result<SharedSchedule> Model::State::schedule_for(Feeds inputs, const RunOptions& options) const {
  auto request = std::make_shared<Request>();
  request->inputs = std::move(inputs);
  CUELIGHT_ASSIGN(Answer answer, ask(runtime->new_run(), std::move(request), options, true));
  return std::move(answer.schedule);
}

Result<Answer> Model::State::schedule_and_run(RunId run, std::shared_ptr<Request> request,
                                              const RunOptions& options, const LaunchOrder& order) const {
  const auto begin = std::chrono::steady_clock::now();
  CUELIGHT_ASSIGN(request->schedule, schedule_for(request->inputs, options));
  request->time_used = std::chrono::steady_clock::now() - begin;
  if (order) request->launch_order = order(request->schedule->schedule());
  if (request->observation) request->observation->begin(request->schedule);
  return ask(run, std::move(request), options, false);
}

Result<std::vector<Tensor>> Model::State::run(std::span<const NamedTensor> inputs, const RunOptions& options,
                                              const LaunchOrder& order) const {
  return guarded([&]() -> Result<std::vector<Tensor>> {
    auto request = std::make_shared<Request>();
    CUELIGHT_ASSIGN(request->inputs, match_inputs(*graph, inputs));
    const RunId id = runtime->new_run();
    std::optional<Observation> observation;
    if (std::vector<Audience::Listener> listeners = audience->begin_run(); !listeners.empty()) {
      request->observation = &observation.emplace(id, std::move(listeners), *graph, request->inputs,
                                                  options.cancel, runtime->services);
    }
    Result<Answer> answer = observation || order ? schedule_and_run(id, std::move(request), options, order)
                                                 : ask(id, std::move(request), options, false);
    if (observation) observation->end(answer);
    if (!answer) return Failure(answer.error());
    return std::move(answer->outputs);
  });
}

const ModelInfo& Model::info() const { return state_->info; }

Result<std::vector<Tensor>> Model::run(std::span<const NamedTensor> inputs, const RunOptions& options) const {
  return state_->run(inputs, options);
}

Result<ScheduleInfo> Model::describe(std::span<const NamedTensor> inputs) const {
  return guarded([&]() -> Result<ScheduleInfo> {
    CUELIGHT_ASSIGN(Feeds feeds, match_inputs(*state_->graph, inputs));
    CUELIGHT_ASSIGN(const SharedSchedule bound, state_->schedule_for(std::move(feeds)));
    return schedule_info(bound->schedule());
  });
}

}  // namespace cuelight
