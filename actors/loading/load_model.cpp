#include <random>

#include "cuelight/actors/api/decoder_executor.h"
#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/staged_executor.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/cluster/cluster_executor.h"
#include "cuelight/actors/cluster/link_costs.h"
#include "cuelight/actors/cluster/preview.h"
#include "cuelight/actors/loading/model_info.h"
#include "cuelight/actors/loading/open_model.h"
#include "cuelight/actors/loading/precompile.h"
#include "cuelight/actors/loading/state_binding.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/ops/random/random.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

namespace fs = std::filesystem;
using Use = Model::State::Use;

// The model may be a plan itself, and its weights may begin like one.
Status check_not_an_input(const fs::path& plan_path, const ModelSource& model, const Graph& graph) {
  std::error_code absent;
  const auto is_target = [&](const fs::path& source) { return fs::equivalent(source, plan_path, absent); };
  if ((model.bytes || !is_target(model.path)) && std::ranges::none_of(graph.data_files, is_target)) return {};
  return invalid("the plan would replace '{}', which is the model or its weights; give it another name",
                 plan_path.string());
}

template <class T>
Result<T> naming(const fs::path& path, Result<T> result) {
  if (!result) return within(path.string(), result.error());
  return result;
}

// Whichever of its steps a load was stopped in, the error says only why.
template <class Load>
auto within_deadline(const fs::path& path, const ModelOptions& options, Load load) {
  const LoadDeadline deadline(options);
  return guarded([&]() -> decltype(load(deadline)) {
    if (options.timeout && options.timeout->count() <= 0)
      return invalid("the timeout must be more than zero");
    CUELIGHT_TRY(naming(path, deadline.check()));
    auto loaded = load(deadline);
    if (!loaded) CUELIGHT_TRY(naming(path, deadline.check()));
    return loaded;
  });
}

// What it reads and folds draws on the cap only if the weights will: where they stay in this process's
// memory.
Result<Plan> open_within_limits(Runtime::State& runtime, const ModelSource& source,
                                const ModelOptions& options, PlanLifetime lifetime,
                                const LoadDeadline& deadline) {
  const bool counts = lifetime == PlanLifetime::kUntilUnload && options.weight_memory.empty() &&
                      !runtime.device->has_own_memory();
  const MemoryAccount::Owner account = counts ? runtime.memory.open_account() : MemoryAccount::Owner();
  const LimitScope limits({[&] { return deadline.check(); }, account.get(),
                           counts ? runtime.memory.claimable_bytes({}) : runtime.memory.cap()});
  return open_model(source, options, lifetime, runtime.custom_operators, runtime.device->target(),
                    runtime.log);
}

// Preparing its nodes' tables may take long.
Result<std::shared_ptr<Model::State>> create_in_time(const std::shared_ptr<Runtime::State>& runtime,
                                                     Plan plan, const fs::path& path,
                                                     const ModelOptions& options, Use use,
                                                     const LoadDeadline& deadline) {
  const LimitScope limits({[&] { return deadline.check(); }});
  return Model::State::create(runtime, std::move(plan), path, options, use);
}

// A schedule that was stopped may still be reading the caller's bytes, so this waits for that.
struct Unload {
  void operator()(Model::State* model) const {
    if (model->executor->reads_callers_memory()) model->unload(Model::Runs::kCancel);
  }
};
using UnloadGuard = std::unique_ptr<Model::State, Unload>;

Status check_blocks(const ModelOptions& options, const Runtime::State& runtime) {
  const std::span<std::byte> weights = options.weight_memory;
  const std::span<std::byte> work = options.work_memory;
  if (runtime.cluster && !(weights.empty() && work.empty()))
    return invalid("weight and work memory are this process's, but the runtime's models run on workers");
  if (runtime.device->has_own_memory() && !(weights.empty() && work.empty()))
    return invalid("weight and work memory are the host's, but {} has memory of its own",
                   runtime.device->name());
  return overlap(weights, work) ? invalid("the weight memory and the work memory overlap") : Status();
}

// Before any packing, which could only tell what the first gear that does not fit needs.
Status check_weight_block(const std::shared_ptr<Runtime::State>& runtime, const Plan& plan,
                          const fs::path& path, const ModelOptions& options, const LoadDeadline& deadline) {
  if (options.weight_memory.empty() || plan.options.gears.empty()) return {};
  CUELIGHT_ASSIGN(const auto model, create_in_time(runtime, plan, path, options, Use::kCompile, deadline));
  const UnloadGuard unload_guard(model.get());
  CUELIGHT_ASSIGN(const Precompiled ahead, naming(path, precompile(*model, deadline)));
  const size_t needed = BlockAllocator::block_for(model->memory->packed_bytes());
  if (needed <= options.weight_memory.size()) return {};
  return unavailable("{}: the weight memory of {} is too small; the gears need {}", path.string(),
                     size_text(options.weight_memory.size()), size_text(needed));
}

// In a forked child, `parents` is the model that it inherits.
Result<Model> load_to_run(const std::shared_ptr<Runtime::State>& runtime, Plan plan, const fs::path& path,
                          const ModelOptions& options, const LoadDeadline& deadline,
                          const Model::State* parents = nullptr) {
  CUELIGHT_ASSIGN(auto model,
                  create_in_time(runtime, std::move(plan), path, options,
                                 runtime->cluster ? Use::kRunOnWorkers : Use::kRunHere, deadline));
  if (parents) model->memory->inherit(*parents->memory);
  UnloadGuard unload_guard(model.get());
  CUELIGHT_ASSIGN(const ModelLocation location, naming(path, model->executor->locate(&deadline)));
  model->info.device = location.device;
  const size_t copies =
      options.placement == Spread::kReplicate ? std::max<size_t>(location.parts.size(), 1) : 1;
  CUELIGHT_ASSIGN(const Precompiled ahead, naming(path, precompile(*model, deadline, copies)));
  CUELIGHT_TRY(naming(path, model->memory->reserve_arena(ahead.arena_bytes)));
  std::ignore = unload_guard.release();
  return Model(std::move(model));
}

Result<std::unique_ptr<Executor>> make_local_executor(const Model::State& model, Plan plan,
                                                      ResolvedOptions options,
                                                      const ActorRef& deadlock_checker) {
  const Runtime::State& runtime = *model.runtime;
  auto builder = std::make_shared<ScheduleBuilder>(
      model.pool ? model.pool->state().limits : runtime.device_pool, deadlock_checker, model.memory,
      model.fallback_warnings, runtime.services);
  if (runtime.device->has_own_memory())
    model.fallback_warnings->warn(model.info.between_stages, model.info.device, runtime.log);
  if (!model.info.has_stages) {
    builder->add_stage(std::move(plan), std::move(options));
    CUELIGHT_ASSIGN(std::unique_ptr<Executor> decoder, DecoderExecutor::create(model, builder));
    if (decoder) return decoder;
    return std::make_unique<LocalExecutor>(model, std::move(builder));
  }
  auto staging = std::make_unique<Staging>(plan);
  CUELIGHT_TRY(model.memory->count_tables([&] { return staging->prepare_nodes(); }));
  for (const Stage& stage : staging->stages()) {
    CUELIGHT_ASSIGN(ResolvedOptions own, resolve_options(*stage.plan.graph, stage.plan.options.schedule));
    builder->add_stage(stage.plan, std::move(own));
  }
  return std::make_unique<StagedExecutor>(model, std::move(builder), std::move(staging));
}

}  // namespace

Result<std::shared_ptr<Model::State>> Model::State::create(const std::shared_ptr<Runtime::State>& runtime,
                                                           Plan plan, const std::filesystem::path& path,
                                                           const ModelOptions& options, Use use) {
  if (options.pool && options.pool->state().runtime != runtime)
    return invalid("the pool belongs to another runtime");
  CUELIGHT_TRY(check_shard_options(options.shard));
  CUELIGHT_ASSIGN(ResolvedOptions resolved,
                  naming(path, resolve_options(*plan.graph, plan.options.schedule)));
  CUELIGHT_ASSIGN(plan.options.states, naming(path, find_state_ports(*plan.graph, options.states, *runtime)));
  CUELIGHT_ASSIGN(auto memory, naming(path, ModelMemory::create(runtime->memory, *runtime->device, plan,
                                                                options, use == Use::kRunHere)));

  const auto model = std::make_shared<State>();
  model->memory = std::move(memory);
  std::ranges::transform(options.states, std::back_inserter(model->states), &StateBinding::tensor);
  model->caches = find_cache_ports(*plan.graph);
  model->runtime = runtime;
  model->pool = options.pool;
  model->priority = options.priority;
  model->run_threads_resource = runtime->next_resource++;
  model->plan = std::make_shared<Plan>(plan);
  model->file_stem = path.stem();
  model->info = info_of(plan, path);
  model->info.device = runtime->device->name();
  model->seed_input = find_seed_input(*plan.graph);
  if (options.seed) model->first_seed = std::mt19937_64(*options.seed)();  // Seeds 1 and 2 share no run.
  if (use == Use::kRunOnWorkers) {
    model->executor = make_cluster_executor(*model, options);
    return model;
  }
  const ActorRef& deadlock_checker =
      use == Use::kCompile ? runtime->deadlock_checker() : runtime->device_actor;
  CUELIGHT_ASSIGN(model->executor,
                  make_local_executor(*model, std::move(plan), std::move(resolved), deadlock_checker));
  const std::lock_guard lock(runtime->models_mutex);
  runtime->models.emplace(model.get(), model->executor->actor());
  return model;
}

Result<Model> Runtime::load(const ModelSource& source, const ModelOptions& options) const {
  const fs::path& path = source.path;
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Result<Model> {
    CUELIGHT_TRY(naming(path, check_blocks(options, *state_)));
    const PlanLifetime lifetime = state_->cluster ? PlanLifetime::kForLinks : PlanLifetime::kUntilUnload;
    CUELIGHT_ASSIGN(Plan plan, open_within_limits(*state_, source, options, lifetime, deadline));
    CUELIGHT_TRY(check_weight_block(state_, plan, path, options, deadline));
    return load_to_run(state_, std::move(plan), path, options, deadline);
  });
}

Result<Model> Runtime::load(const Trace& trace, size_t model) const {
  return guarded([&]() -> Result<Model> {
    CUELIGHT_ASSIGN(const auto recorded, trace.plan(model));
    const auto prepare = [&]() -> Result<Plan> {
      Plan resolved = *recorded;
      CUELIGHT_ASSIGN(resolved.graph,
                      naming(trace.models()[model].name, state_->custom_operators.resolve(recorded->graph)));
      const LimitScope limits({.free_bytes = state_->memory.claimable_bytes({})});
      return prepare_plan(std::move(resolved), {}, true, state_->device->target(), state_->log);
    };
    CUELIGHT_ASSIGN(Plan plan, prepare());
    CUELIGHT_ASSIGN(auto state,
                    Model::State::create(state_, std::move(plan), trace.models()[model].name + ".plan", {}));
    return Model(std::move(state));
  });
}

Result<Model> Runtime::inherit(const Model& parents, const ModelOptions& options) const {
  const Model::State& old = parents.state();
  if (!old.plan) return invalid("the model was unloaded before the fork");
  const fs::path path = old.file_stem + ".plan";
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Result<Model> {
    CUELIGHT_TRY(naming(path, check_blocks(options, *state_)));
    return load_to_run(state_, *old.plan, path, options, deadline, &old);
  });
}

Result<ModelSizes> Runtime::measure(const ModelSource& source, const ModelOptions& options) const {
  return within_deadline(source.path, options, [&](const LoadDeadline& deadline) -> Result<ModelSizes> {
    CUELIGHT_ASSIGN(Plan plan,
                    open_within_limits(*state_, source, options, PlanLifetime::kForTheCall, deadline));
    CUELIGHT_ASSIGN(const auto model,
                    create_in_time(state_, std::move(plan), source.path, options, Use::kCompile, deadline));
    const UnloadGuard unload_guard(model.get());
    return naming(source.path, sizes_of(*model, deadline));
  });
}

Status Runtime::compile(const ModelSource& source, const fs::path& plan_path,
                        const ModelOptions& options) const {
  const fs::path& path = source.path;
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Status {
    CUELIGHT_TRY(check_plan_destination(plan_path));  // Before the long part.
    CUELIGHT_ASSIGN(Plan plan,
                    open_within_limits(*state_, source, options, PlanLifetime::kForTheCall, deadline));
    CUELIGHT_TRY(check_not_an_input(plan_path, source, *plan.graph));
    CUELIGHT_ASSIGN(const auto model, create_in_time(state_, plan, path, options, Use::kCompile, deadline));
    const UnloadGuard unload_guard(model.get());
    CUELIGHT_ASSIGN(const Precompiled ahead, naming(path, precompile(*model, deadline)));
    if (ahead.schedules.empty()) CUELIGHT_TRY(naming(path, try_strict_checks(*model, deadline)));
    plan.schedules.clear();
    for (const SharedSchedule& bound : ahead.schedules) plan.schedules.push_back(store(bound->schedule()));
    const LimitScope limits({[&] { return deadline.check(); }});
    return write_plan(plan_path, plan);
  });
}

Result<std::vector<PartInfo>> Runtime::preview(const ModelSource& source, std::span<const NamedTensor> inputs,
                                               const ModelOptions& options) const {
  const fs::path& path = source.path;
  if (!state_->cluster) return invalid("the runtime has no workers to put '{}' on", path.string());
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Result<std::vector<PartInfo>> {
    CUELIGHT_ASSIGN(const Plan plan,
                    open_within_limits(*state_, source, options, PlanLifetime::kForTheCall, deadline));
    return naming(path, preview_parts(*state_, plan, inputs, options, deadline));
  });
}

}  // namespace cuelight
