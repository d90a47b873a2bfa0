#pragma once

#include "cuelight/actors/api/call_counter.h"
#include "cuelight/actors/api/executor.h"
#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/memory/model_memory.h"
#include "cuelight/actors/model/fallback_warnings.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

struct Model::State {
  // It decides the executor.
  enum class Use : uint8_t {
    kRunHere,
    kRunOnWorkers,
    kKeepOnWorkers,
    kConnect,  // To a named model. The plan is its interface, and the path its name.
    kCompile,  // It claims no memory, and a worker checks its deadlock loops if the runtime has any.
  };
  // Errors name `path`.
  static Result<std::shared_ptr<State>> create(const std::shared_ptr<Runtime::State>& runtime, Plan plan,
                                               const std::filesystem::path& path, const ModelOptions& options,
                                               Use use = Use::kRunHere);
  // It does not wait for the actor, so it may end in a handler once it has no calls.
  ~State();
  void unload(Runs runs);
  // Once it has no runs. Calls `done` in a handler, when the actor has let go of its memory.
  void shut_down(std::function<void()> done);

  // For the calls that need its nodes.
  Status expect_graph() const;

  std::shared_ptr<Runtime::State> runtime;
  bool is_connected = false;
  uint64_t run_threads_resource = 0;  // In the run order.
  int priority = 0;
  std::optional<size_t> seed_input;
  std::optional<uint64_t> first_seed;
  mutable std::atomic<uint64_t> seeds_drawn = 0;
  bool is_operator = false;
  std::string file_stem;
  std::shared_ptr<SubscriberList> subscriber_list = std::make_shared<SubscriberList>();
  ModelInfo info;
  std::shared_ptr<ModelMemory> memory;
  std::shared_ptr<FallbackWarnings> fallback_warnings = std::make_shared<FallbackWarnings>();
  std::stop_source unloading;
  std::stop_source gone;

  // An unload takes the rest away, so the public API uses it only while it holds a guard of `calls`.
  mutable CallCounter calls;
  std::once_flag unloaded;
  std::shared_ptr<const Plan> plan;
  std::optional<StreamPool> pool;
  std::vector<StateTensor> states;           // Beside the plan's.
  std::vector<StatePorts> caches;            // Those whose present may have the memory of its past.
  std::unique_ptr<const Executor> executor;  // Null once the model has been shut down.
};

}  // namespace cuelight
