#include "cuelight/actors/cluster/cluster_model.h"
#include "cuelight/actors/cluster/preview.h"
#include "cuelight/actors/guarded.h"
#include "cuelight/actors/lease_desk.h"
#include "cuelight/actors/model_actor.h"
#include "cuelight/actors/open_model.h"
#include "cuelight/actors/state.h"
#include "cuelight/actors/state_binding.h"
#include "cuelight/actors/workshop.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/tensor/file.h"

namespace cuelight {
namespace {

namespace fs = std::filesystem;
using Use = Model::State::Use;

ModelInfo info_of(const Plan& plan, const fs::path& path) {
  const Graph& graph = *plan.graph;
  ModelInfo info{.name = graph.name.empty() ? path.stem().string() : graph.name,
                 .nodes = graph.nodes.size(),
                 .weight_bytes = weight_bytes(graph)};
  for (size_t port = 0; port < graph.inputs.size(); ++port) {
    if (!std::ranges::count(plan.options.states, port, &StatePorts::input))
      info.inputs.push_back(graph.inputs[port].port);
  }
  for (size_t port = 0; port < graph.outputs.size(); ++port) {
    if (!std::ranges::count(plan.options.states, port, &StatePorts::output))
      info.outputs.push_back(graph.outputs[port].port);
  }
  return info;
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

Result<std::shared_ptr<Model::State>> Model::State::create(std::shared_ptr<Runtime::State> runtime, Plan plan,
                                                           const std::filesystem::path& path,
                                                           const ModelOptions& options, Use use) {
  const StreamPool::State* pool = options.pool ? &options.pool->state() : nullptr;
  if (pool && pool->runtime != runtime) return invalid("the pool belongs to another runtime");
  Result<Directives> directives = resolve_options(*plan.graph, plan.options.schedule);
  if (!directives) return within(path.string(), directives.error());

  Result<std::vector<StatePorts>> states = find_state_ports(*plan.graph, options.states, *runtime);
  if (!states) return within(path.string(), states.error());
  plan.options.states = std::move(*states);
  Result<std::shared_ptr<ModelMemory>> memory =
      ModelMemory::create(runtime->memory, *runtime->device, *plan.graph, use == Use::kRunHere);
  if (!memory) return within(path.string(), memory.error());

  const auto model = std::make_shared<State>();
  model->memory = std::move(*memory);
  std::ranges::transform(options.states, std::back_inserter(model->states), &StateBinding::tensor);
  model->runtime = runtime;
  model->pool = options.pool;
  model->priority = options.priority;
  model->plan = std::make_shared<Plan>(plan);
  model->file_stem = path.stem();
  model->info = info_of(plan, path);
  if (use == Use::kRunOnWorkers) {
    model->is_on_workers = true;
    model->shape_inputs = find_shape_inputs(*plan.graph);
    ModelToPlace placed{model->plan, model->info.name, model->file_stem, options.placement};
    if (pool) placed.pool = {pool->id, pool->limits};
    model->actor =
        runtime->actors->spawn(make_cluster_model(std::move(placed), *runtime->cluster, runtime->services));
    return model;
  }
  const ActorRef& judge = use == Use::kCompile ? runtime->judge() : runtime->device_actor;
  auto workshop = std::make_shared<Workshop>(std::move(plan), std::move(*directives),
                                             pool ? pool->limits : runtime->device_pool, judge, model->memory,
                                             runtime->services);
  model->actor = runtime->actors->spawn(make_model_actor(model->info.name, std::move(workshop),
                                                         pool ? pool->id : LeaseDesk::kDevicePool,
                                                         runtime->device_actor, runtime->services));
  const std::lock_guard lock(runtime->models_mutex);
  runtime->models.emplace(model.get(), model->actor);
  return model;
}

Result<Model> Runtime::load(const ModelSource& source, const ModelOptions& options) const {
  const fs::path& path = source.path;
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

Status Runtime::compile(const ModelSource& source, const fs::path& plan_path,
                        const ModelOptions& options) const {
  const fs::path& path = source.path;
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

Result<std::vector<PartInfo>> Runtime::preview(const ModelSource& source, std::span<const NamedTensor> inputs,
                                               const ModelOptions& options) const {
  const fs::path& path = source.path;
  if (!state_->cluster) return invalid("the runtime has no workers to put '{}' on", path.string());
  return guarded([&]() -> Result<std::vector<PartInfo>> {
    CUELIGHT_ASSIGN(const Plan plan, open_model(path, options, true, state_->device->target(), state_->log));
    Result<std::vector<PartInfo>> parts = preview_parts(*state_, plan, inputs, options.placement);
    if (!parts) return within(path.string(), parts.error());
    return parts;
  });
}

}  // namespace cuelight
