#include <random>

#include "cuelight/actors/api/decoder_executor.h"
#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/api/staged_executor.h"
#include "cuelight/actors/api/stream_state.h"
#include "cuelight/actors/cluster/cluster_executor.h"
#include "cuelight/actors/cluster/placer.h"
#include "cuelight/actors/cluster/preview.h"
#include "cuelight/actors/loading/load_steps.h"
#include "cuelight/actors/loading/model_info.h"
#include "cuelight/actors/loading/open_model.h"
#include "cuelight/actors/loading/precompile.h"
#include "cuelight/actors/loading/state_binding.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/ops/random/random.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

namespace fs = std::filesystem;
using Use = Model::State::Use;

Use use_of(const Runtime::State& runtime) { return runtime.cluster ? Use::kRunOnWorkers : Use::kRunHere; }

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
  model->info.fuse = plan.options.fuse;
  model->info.round_each_node = plan.options.round_each_node;
  model->info.precision = plan.options.precision;
  model->seed_input = find_seed_input(*plan.graph);
  if (options.seed) model->first_seed = std::mt19937_64(*options.seed)();  // Seeds 1 and 2 share no run.
  if (use != Use::kRunHere && use != Use::kCompile) {
    using Purpose = ModelToPlace::Purpose;
    model->is_connected = use == Use::kConnect;
    if (model->is_connected) model->info.name = model->file_stem = path.string();
    model->executor = make_cluster_executor(*model, options,
                                            model->is_connected          ? Purpose::kConnect
                                            : use == Use::kKeepOnWorkers ? Purpose::kKeep
                                                                         : Purpose::kRun);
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
    CUELIGHT_ASSIGN(auto model,
                    create_in_time(state_, std::move(plan), path, options, use_of(*state_), deadline));
    return make_ready(std::move(model), path, options, deadline);
  });
}

Result<Model> Runtime::load(const Trace& trace, size_t model, const ModelOptions& options) const {
  CUELIGHT_ASSIGN(const auto recorded, guarded([&] { return trace.plan(model); }));
  const std::string& name = trace.models()[model].name;
  const fs::path path = name + ".plan";
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Result<Model> {
    const auto prepare = [&]() -> Result<Plan> {
      Plan resolved = *recorded;
      CUELIGHT_ASSIGN(resolved.graph, naming(name, state_->custom_operators.resolve(recorded->graph)));
      const LimitScope limits({.free_bytes = state_->memory.claimable_bytes({})});
      return prepare_plan(std::move(resolved), options, true, state_->device->target(), state_->log);
    };
    CUELIGHT_TRY(naming(path, check_blocks(options, *state_)));
    CUELIGHT_ASSIGN(Plan plan, prepare());
    CUELIGHT_ASSIGN(auto state,
                    create_in_time(state_, std::move(plan), path, options, use_of(*state_), deadline));
    // Here it schedules nothing ahead, as the recorded failure may be that of a schedule.
    return state_->cluster ? make_ready(std::move(state), path, options, deadline) : Model(std::move(state));
  });
}

Result<Model> Runtime::inherit(const Model& parents, const ModelOptions& options) const {
  const Model::State& old = parents.state();
  if (!old.plan) return invalid("the model was unloaded before the fork");
  if (old.is_connected) return connect(old.file_stem, options);
  const fs::path path = old.file_stem + ".plan";
  return within_deadline(path, options, [&](const LoadDeadline& deadline) -> Result<Model> {
    CUELIGHT_TRY(naming(path, check_blocks(options, *state_)));
    CUELIGHT_ASSIGN(auto model, create_in_time(state_, *old.plan, path, options, use_of(*state_), deadline));
    model->memory->inherit(*old.memory);
    return make_ready(std::move(model), path, options, deadline);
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
