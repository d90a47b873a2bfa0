#pragma once

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/loading/open_model.h"
#include "cuelight/actors/system/guarded.h"

// What the calls that load a model have in common.

namespace cuelight {

template <class T>
Result<T> naming(const std::filesystem::path& path, Result<T> result) {
  if (!result) return within(path.string(), result.error());
  return result;
}

// Whichever of its steps a load was stopped in, the error says only why.
template <class Load>
auto within_deadline(const std::filesystem::path& path, const ModelOptions& options, Load load) {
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

// A schedule that was stopped may still be reading the caller's bytes, so this waits for that.
struct Unload {
  void operator()(Model::State* model) const {
    if (model->executor->reads_callers_memory()) model->unload(Model::Runs::kCancel);
  }
};
using UnloadGuard = std::unique_ptr<Model::State, Unload>;

// What it reads and folds draws on the cap only if the weights will: where they stay in this process's
// memory.
Result<Plan> open_within_limits(Runtime::State& runtime, const ModelSource& source,
                                const ModelOptions& options, PlanLifetime lifetime,
                                const LoadDeadline& deadline);
// Preparing its nodes' tables may take long.
Result<std::shared_ptr<Model::State>> create_in_time(const std::shared_ptr<Runtime::State>& runtime,
                                                     Plan plan, const std::filesystem::path& path,
                                                     const ModelOptions& options, Model::State::Use use,
                                                     const LoadDeadline& deadline);
// Waits until it is placed, and schedules its fixed shapes.
Result<Model> make_ready(std::shared_ptr<Model::State> model, const std::filesystem::path& path,
                         const ModelOptions& options, const LoadDeadline& deadline);

}  // namespace cuelight
