#include "cuelight/actors/cluster/cluster_model.h"
#include "cuelight/actors/guarded.h"
#include "cuelight/actors/lease_desk.h"
#include "cuelight/actors/model_actor.h"
#include "cuelight/actors/observation.h"
#include "cuelight/actors/state.h"
#include "cuelight/actors/workshop.h"
#include "cuelight/runtime/compiler/parts/partition.h"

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

// A link may hold a tensor for seconds after its run has been answered, so it gets none of the caller's.
Status copy_for_links(Request& request, bool schedule_only) {
  for (size_t port = 0; port < request.inputs.size(); ++port) {
    std::optional<Tensor>& input = request.inputs[port];
    if (!input || (schedule_only && !request.known[port])) continue;
    CUELIGHT_ASSIGN(input, Tensor::copy_of(input->type(), input->bytes()));
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<Model::State>> Model::State::create(std::shared_ptr<Runtime::State> runtime, Plan plan,
                                                           const std::filesystem::path& path,
                                                           const ModelOptions& options, Use use) {
  const StreamPool::State* pool = options.pool ? &options.pool->state() : nullptr;
  if (pool && pool->runtime != runtime) return invalid("the pool belongs to another runtime");
  Result<Directives> directives = resolve_options(*plan.graph, plan.options.schedule);
  if (!directives) return within(path.string(), directives.error());

  const auto model = std::make_shared<State>();
  model->runtime = runtime;
  model->pool = options.pool;
  model->priority = options.priority;
  model->plan = std::make_shared<Plan>(plan);
  model->file_stem = path.stem();
  model->info = info_of(*plan.graph, path);
  if (use == Use::kRunOnWorkers) {
    model->is_on_workers = true;
    model->shape_inputs = find_shape_inputs(*plan.graph);
    ModelToPlace placed{model->plan, model->info.name, model->file_stem, options.placement};
    if (pool) placed.pool = {pool->id, pool->limits};
    model->actor =
        runtime->actors->spawn(make_cluster_model(std::move(placed), *runtime->cluster, runtime->services));
    return model;
  }
  if (use == Use::kRunHere) {
    Result<Memory::Claim> claim = runtime->memory.claim_weights(resident_weight_bytes(*plan.graph));
    if (!claim) return within(path.string(), claim.error());
    model->weights = std::move(*claim);
  }
  const ActorRef& judge = use == Use::kCompile ? runtime->judge() : runtime->device_actor;
  auto workshop =
      std::make_shared<Workshop>(std::move(plan), std::move(*directives),
                                 pool ? pool->limits : runtime->device_pool, judge, runtime->services);
  model->actor = runtime->actors->spawn(make_model_actor(model->info.name, std::move(workshop),
                                                         pool ? pool->id : LeaseDesk::kDevicePool,
                                                         runtime->device_actor, runtime->services));
  return model;
}

Model::State::~State() {
  if (actor) runtime->tell(actor, quit_frame());
}

Result<Terms> Model::State::terms_of(const RunOptions& options) const {
  if (options.timeout.count() <= 0) return invalid("the timeout must be more than zero");
  Terms terms{.timeout = options.timeout, .priority = priority, .cancel = options.cancel};
  if (!options.stream) return terms;
  if (options.stream->state().pool.runtime != runtime)
    return invalid("the stream belongs to another runtime");
  terms.priority = options.stream->state().priority.value_or(priority);
  terms.own_stream = options.stream->id();
  return terms;
}

Status Model::State::submit(RunId run, const std::shared_ptr<Request>& request, const Terms& terms) const {
  if (terms.cancel.stop_requested())
    return failure(ErrorKind::kCancelled, "the run was cancelled before it began");
  if (is_on_workers) {
    request->known = shape_inputs;
    CUELIGHT_TRY(copy_for_links(*request, terms.schedule_only));
  }
  std::function<void()> cancel;
  if (terms.cancel.stop_possible())
    cancel = [run, model = actor] { model.send(make_frame(run, [](auto out) { out.setCancel(); })); };
  actor.send(make_frame(
      run, [&](auto out) { write_terms(out.initSubmit(), terms); }, request));
  // Only now would the model know which run is meant.
  if (cancel) request->on_cancel.emplace(terms.cancel, std::move(cancel));
  return {};
}

Result<Answer> Model::State::ask(RunId run, const std::shared_ptr<Request>& request,
                                 const Terms& terms) const {
  return runtime->await<Answer>(run, [&](auto answer) {
    request->answer = std::move(answer);
    if (const Status sent = submit(run, request, terms); !sent) request->answer(Failure(sent.error()));
  });
}

Result<Answer> Model::State::ask_for_schedule(Feeds inputs) const {
  const auto request = std::make_shared<Request>();
  request->inputs = std::move(inputs);
  return ask(runtime->services.new_run(), request,
             {.timeout = RunOptions().timeout, .priority = priority, .schedule_only = true});
}

void Model::State::start(RunId run, const std::shared_ptr<Request>& request, const Terms& terms,
                         std::vector<Audience::Listener> listeners) const {
  if (listeners.empty()) {
    if (const Status sent = submit(run, request, terms); !sent) request->answer(Failure(sent.error()));
    return;
  }
  runtime->observed_runs.push([this, run, request, terms, listeners = std::move(listeners),
                               queued = std::chrono::steady_clock::now()]() mutable {
    request->time_used += std::chrono::steady_clock::now() - queued;
    const auto answer = std::move(request->answer);
    answer(guarded([&] { return observe(run, request, terms, std::move(listeners)); }));
  });
}

Result<Answer> Model::State::observe(RunId run, const std::shared_ptr<Request>& request, const Terms& terms,
                                     std::vector<Audience::Listener> listeners,
                                     const LaunchOrder& order) const {
  const auto begin = std::chrono::steady_clock::now();
  std::optional<Observation> observation;
  if (!listeners.empty()) {
    request->observation = &observation.emplace(run, std::move(listeners), *plan->graph, *request,
                                                terms.cancel, runtime->services);
  }
  Result<Answer> answer;
  if (!is_on_workers) {
    const auto first = std::make_shared<Request>();
    first->inputs = request->inputs;
    first->known = request->known;
    first->time_used = request->time_used;
    Terms for_schedule = terms;
    for_schedule.schedule_only = true;
    answer = ask(runtime->services.new_run(), first, for_schedule);
  }
  if (answer) {
    request->schedule = answer->schedule;
    request->time_used += std::chrono::steady_clock::now() - begin;
    if (order && request->schedule) request->launch_order = order(request->schedule->schedule());
    if (observation) observation->begin(request->schedule);
    answer = ask(run, request, terms);
  }
  if (!observation) return answer;
  const auto answered = std::chrono::steady_clock::now();
  observation->end(answer);
  if (answer)
    answer->time_on_subscribers =
        observation->time_on_subscribers() + (std::chrono::steady_clock::now() - answered);
  return answer;
}

Result<std::vector<Tensor>> Model::State::run(const std::shared_ptr<Request>& request,
                                              const RunOptions& options, const LaunchOrder& order) const {
  CUELIGHT_ASSIGN(const Terms terms, terms_of(options));
  const RunId id = runtime->services.new_run();
  std::vector<Audience::Listener> listeners = audience->begin_run();
  CUELIGHT_ASSIGN(Answer answer, listeners.empty() && !order
                                     ? ask(id, request, terms)
                                     : observe(id, request, terms, std::move(listeners), order));
  return std::move(answer.outputs);
}

Result<Whereabouts> Model::State::whereabouts(bool waits_until_placed) const {
  const RunId run = runtime->services.new_run();
  return runtime->await<Whereabouts>(run, [&](auto answer) {
    const auto question = std::make_shared<PartsQuestion>();
    question->answer = std::move(answer);
    actor.send(make_frame(
        run, [&](auto out) { out.setAskParts(waits_until_placed); }, question));
  });
}

const ModelInfo& Model::info() const { return state_->info; }

Result<std::vector<Tensor>> Model::run(std::span<const NamedTensor> inputs, const RunOptions& options) const {
  return guarded([&]() -> Result<std::vector<Tensor>> {
    const auto request = std::make_shared<Request>();
    CUELIGHT_ASSIGN(request->inputs, match_inputs(*state_->plan->graph, inputs));
    return state_->run(request, options);
  });
}

Result<ScheduleInfo> Model::describe(std::span<const NamedTensor> inputs) const {
  return guarded([&]() -> Result<ScheduleInfo> {
    CUELIGHT_ASSIGN(Feeds feeds, match_inputs(*state_->plan->graph, inputs));
    CUELIGHT_ASSIGN(const Answer answer, state_->ask_for_schedule(std::move(feeds)));
    return answer.outline ? *answer.outline : schedule_info(answer.schedule->schedule());
  });
}

Result<std::vector<PartInfo>> Model::parts() const {
  return guarded([&]() -> Result<std::vector<PartInfo>> {
    if (!state_->is_on_workers) return {};
    CUELIGHT_ASSIGN(Whereabouts found, state_->whereabouts(false));
    return std::move(found.parts);
  });
}

}  // namespace cuelight
