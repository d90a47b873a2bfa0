#include "cuelight/actors/loading/load_steps.h"

#include "cuelight/actors/loading/precompile.h"

namespace cuelight {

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

Result<std::shared_ptr<Model::State>> create_in_time(const std::shared_ptr<Runtime::State>& runtime,
                                                     Plan plan, const std::filesystem::path& path,
                                                     const ModelOptions& options, Model::State::Use use,
                                                     const LoadDeadline& deadline) {
  const LimitScope limits({[&] { return deadline.check(); }});
  return Model::State::create(runtime, std::move(plan), path, options, use);
}

Result<Model> make_ready(std::shared_ptr<Model::State> model, const std::filesystem::path& path,
                         const ModelOptions& options, const LoadDeadline& deadline) {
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

}  // namespace cuelight
