#include "cuelight/actors/cluster/preview.h"
#include "cuelight/actors/device_actor.h"
#include "cuelight/actors/guarded.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/loop_actor.h"
#include "cuelight/actors/open_model.h"
#include "cuelight/actors/state.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/tensor/file.h"

namespace cuelight {
namespace {

namespace fs = std::filesystem;
using Use = Model::State::Use;

Status check_limits(const PoolLimits& limits) {
  if (limits.streams >= 1 && limits.streams <= PoolLimits::kMaxStreams) return {};
  return invalid("a pool of {} streams was asked for; give 1 to {}", limits.streams, PoolLimits::kMaxStreams);
}

// Tab completion makes it easy to name a model, or its weights, as the plan to write.
Status check_replaceable(const fs::path& plan_path, const fs::path& model_path, const Graph& graph) {
  std::error_code absent;
  const auto is_target = [&](const fs::path& source) { return fs::equivalent(source, plan_path, absent); };
  bool is_model = is_target(model_path) || std::ranges::any_of(graph.data_files, is_target);
  if (!is_model && plan_path.extension() == ".onnx") {
    const auto existing = MappedFile::open(plan_path);
    is_model = existing && !(*existing)->bytes().empty() && !looks_like_plan((*existing)->bytes());
  }
  if (!is_model) return {};
  return invalid("the plan would replace '{}', which is a model or its weights; give it another name",
                 plan_path.string());
}

Result<SharedSchedule> schedule_for(const Model::State& model, Feeds feeds, const fs::path& path) {
  Result<Answer> answer = model.ask_for_schedule(std::move(feeds));
  if (!answer) return within(path.string(), answer.error());
  return std::move(answer->schedule);
}

// Where the shapes are known ahead, their errors and the packing of weights belong to loading. Otherwise
// null.
Result<SharedSchedule> schedule_ahead(const Model::State& model, const fs::path& path) {
  std::optional<Feeds> feeds = fixed_feeds(*model.plan->graph, find_shape_inputs(*model.plan->graph));
  return feeds ? schedule_for(model, std::move(*feeds), path) : nullptr;
}

// With open sizes there is no schedule yet for a strict check to fail. So this tries some sizes, and reports
// an error that goes away without the checks.
Status try_strict_checks(const Model::State& model, Plan plan, const fs::path& path) {
  using Check = ScheduleOptions::StrictCheck;
  if (!std::ranges::count(plan.options.schedule.strict_checks, Check::Action::kAbort, &Check::action))
    return {};
  plan.options.schedule.strict_checks.clear();
  CUELIGHT_ASSIGN(const auto lenient,
                  Model::State::create(model.runtime, std::move(plan), path, {}, Use::kCompile));
  for (const int64_t size : {1, 256}) {  // An image of 256 survives the usual halvings.
    const std::optional<Feeds> feeds =
        fixed_feeds(*model.plan->graph, find_shape_inputs(*model.plan->graph), size);
    if (!feeds || !schedule_for(*lenient, *feeds, path)) continue;
    CUELIGHT_TRY(schedule_for(model, *feeds, path));
    break;
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<Runtime::State>> Runtime::State::create(const RuntimeOptions& options, TestSeams seams,
                                                               Links links) {
  if (options.threads < 0 || options.threads > RuntimeOptions::kMaxThreads) {
    return invalid("{} threads were asked for; give 1 to {}, or 0 for all", options.threads,
                   RuntimeOptions::kMaxThreads);
  }
  CUELIGHT_TRY(check_limits(options.pool));
  CUELIGHT_TRY(check_cluster(options.cluster));
  const bool has_workers = options.cluster.is_used();
  const bool has_links = has_workers || links == Links::kAlways;
  const auto make_network = seams.make_network;
  // A client's own device only folds constants and compiles; the device that is asked for is its workers'.
  CUELIGHT_ASSIGN(std::unique_ptr<Device> device,
                  open_device(has_workers ? "cpu" : options.device, options.threads));
  auto state =
      std::make_shared<State>(std::move(device), options, std::move(seams), has_links && !make_network);
  if (!has_links) return state;

  fs::path keys;
  if (make_network) {
    state->network = make_network(*state->actors);
  } else {
    CUELIGHT_ASSIGN(keys, find_keys(options.cluster.keys));
    CUELIGHT_ASSIGN(state->network, make_tls_network(*state->actors, keys, state->log));
  }
  if (has_workers) {
    CUELIGHT_ASSIGN(state->cluster, open_cluster(options, keys, *state->network, state->services));
  }
  return state;
}

Runtime::State::State(std::unique_ptr<Device> opened, const RuntimeOptions& options, TestSeams seams,
                      bool with_middleman)
    : log(options.log_level),
      device(std::move(opened)),
      memory(*device, options.memory_cap),
      actors(std::make_unique<ActorSystem>(seams.seed, with_middleman)),
      services{*device, *actors, actors->scheduler(), log, messages, memory, std::move(seams)},
      device_actor(actors->spawn(make_device_actor(services))),
      device_pool(options.pool) {
  open_pool(device_pool);
}

Runtime::State::~State() {
  observed_runs.stop();
  if (cluster) tell(std::exchange(cluster->judge, {}), quit_frame());
  tell(std::exchange(device_actor, {}), quit_frame());
  // The device's threads resume actors too, so they end after the last actor and before the system.
  actors->await_all_quit();
  network.reset();
  cluster.reset();
  memory.drop_idle_arenas();
  device.reset();
  actors.reset();
}

void Runtime::State::tell(const ActorRef& actor, const Frame& frame) {
  services.scheduler.lend(RunId{}, [&] { actor.send(frame); });
}

uint64_t Runtime::State::open_pool(const PoolLimits& limits) {
  const uint64_t id = next_stream_id.fetch_add(limits.streams);
  tell(device_actor, make_frame({}, [&](auto out) {
         auto pool = out.initOpenPool();
         pool.setPool(id);
         pool.setStreams(limits.streams);
         pool.setEvents(limits.events);
       }));
  return id;
}

StreamPool::State::State(std::shared_ptr<Runtime::State> owner, const PoolLimits& limits)
    : runtime(std::move(owner)), limits(limits), id(runtime->open_pool(limits)) {}

StreamPool::State::~State() {
  runtime->tell(runtime->device_actor, make_frame({}, [this](auto out) { out.setClosePool(id); }));
}

uint64_t Stream::id() const { return state_->pool.id; }

Result<Runtime> Runtime::create(const RuntimeOptions& options) {
  return guarded([&]() -> Result<Runtime> {
    CUELIGHT_ASSIGN(std::shared_ptr<State> state, State::create(options));
    return Runtime(std::move(state));
  });
}

int Runtime::threads() const { return state_->device->target().cores; }

Result<Model> Runtime::load(const fs::path& path, const ModelOptions& options) const {
  return guarded([&]() -> Result<Model> {
    CUELIGHT_ASSIGN(Plan plan, open_model(path, options, true, state_->device->target(), state_->log));
    const Use use = state_->cluster ? Use::kRunOnWorkers : Use::kRunHere;
    CUELIGHT_ASSIGN(auto model, Model::State::create(state_, std::move(plan), path, options, use));
    Status fits = state_->cluster ? model->whereabouts(true).map([](auto&&) {}) : Status();
    if (!fits) return within(path.string(), fits.error());
    CUELIGHT_ASSIGN(const SharedSchedule bound, schedule_ahead(*model, path));
    if (bound) fits = state_->memory.check_arena(bound->schedule().placement.arena_bytes);
    if (!fits) return within(path.string(), fits.error());
    return Model(std::move(model));
  });
}

Result<Model> Runtime::load(const Trace& trace, size_t model) const {
  return guarded([&]() -> Result<Model> {
    CUELIGHT_ASSIGN(const auto recorded, trace.plan(model));
    CUELIGHT_ASSIGN(Plan plan, prepare_plan(*recorded, {}, true, state_->device->target(), state_->log));
    CUELIGHT_ASSIGN(auto state,
                    Model::State::create(state_, std::move(plan), trace.models()[model].name + ".plan", {}));
    return Model(std::move(state));
  });
}

Status Runtime::compile(const fs::path& path, const fs::path& plan_path, const ModelOptions& options) const {
  return guarded([&]() -> Status {
    CUELIGHT_ASSIGN(Plan plan, open_model(path, options, false, state_->device->target(), state_->log));
    CUELIGHT_TRY(check_replaceable(plan_path, path, *plan.graph));
    CUELIGHT_ASSIGN(const auto model, Model::State::create(state_, plan, path, options, Use::kCompile));
    CUELIGHT_ASSIGN(const SharedSchedule bound, schedule_ahead(*model, path));
    plan.schedules.clear();
    if (bound) {
      plan.schedules.push_back(store(bound->schedule()));
    } else {
      CUELIGHT_TRY(try_strict_checks(*model, plan, path));
    }
    return write_plan(plan_path, plan);
  });
}

Result<std::vector<PartInfo>> Runtime::preview(const fs::path& path, std::span<const NamedTensor> inputs,
                                               const ModelOptions& options) const {
  if (!state_->cluster) return invalid("the runtime has no workers to put '{}' on", path.string());
  return guarded([&]() -> Result<std::vector<PartInfo>> {
    CUELIGHT_ASSIGN(const Plan plan, open_model(path, options, true, state_->device->target(), state_->log));
    Result<std::vector<PartInfo>> parts = preview_parts(*state_, plan, inputs, options.placement);
    if (!parts) return within(path.string(), parts.error());
    return parts;
  });
}

Result<StreamPool> Runtime::make_pool(const PoolLimits& limits) const {
  CUELIGHT_TRY(check_limits(limits));
  return guarded([&]() -> Result<StreamPool> {
    return StreamPool(std::make_shared<StreamPool::State>(state_, limits));
  });
}

Result<Stream> Runtime::make_stream(std::optional<int> priority) const {
  return guarded(
      [&]() -> Result<Stream> { return Stream(std::make_shared<Stream::State>(state_, priority)); });
}

Result<Verdict> Runtime::verify(TaskGraph graph) const {
  return guarded([&]() -> Result<Verdict> {
    const RunId run = state_->services.new_run();
    CUELIGHT_ASSIGN(const DeadlockLoop loop, state_->await<DeadlockLoop>(run, [&](auto answer) {
      run_deadlock_loop(run, DeadlockLoop(std::move(graph)), state_->judge(), state_->services,
                        std::move(answer));
    }));
    return loop.verdict();
  });
}

}  // namespace cuelight
