#pragma once

#include "cuelight/actors/api/call_counter.h"
#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/loading/load_deadline.h"
#include "cuelight/actors/memory/model_memory.h"
#include "cuelight/actors/model/request.h"
#include "cuelight/actors/observe/report_channel.h"
#include "cuelight/runtime/stages/staging.h"

namespace cuelight {

class FallbackWarnings;

struct Model::State {
  enum class Use : uint8_t {
    kRunHere,
    kRunOnWorkers,
    kCompile,  // It claims no memory, and a worker judges its deadlock loops if the runtime has any.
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

  // These send a request to the model's actor. None takes a turn or passes the gate: see Call.
  // It is answered in any case.
  void submit(RunId run, const std::shared_ptr<Request>& request, const RunSettings& settings) const;
  // Likewise, and waits. It sets the request's `answer`.
  Result<Answer> ask(RunId run, const std::shared_ptr<Request>& request, const RunSettings& settings) const;
  // Of a model that has stages, for its opening one.
  Result<Answer> ask_for_schedule(Feeds inputs, const LoadDeadline& deadline = {}) const;
  // Like ask(), in two requests, because observing and replaying need the schedule before the run.
  Result<Answer> ask_with_schedule(RunId run, const std::shared_ptr<Request>& request,
                                   const RunSettings& settings,
                                   const std::function<void(const SharedSchedule&)>& use_schedule) const;

  // These take a whole run, through its stages if it has any, and the subscribers see it. This must last
  // until the answer.
  void start(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
             RunSubscribers subscribers) const;
  using LaunchOrder = std::function<std::vector<LaunchId>(const Schedule&)>;
  Result<Answer> run(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                     RunSubscribers subscribers, const LaunchOrder& order = {}) const;
  // Of a model on workers.
  Result<ModelLocation> whereabouts(bool waits_until_placed, Instant deadline = Instant::max(),
                                    const std::stop_token& cancel = {}) const;

  std::shared_ptr<Runtime::State> runtime;
  uint64_t guide_line = 0;  // At the usher.
  int priority = 0;
  bool is_on_workers = false;
  std::vector<bool> shape_inputs;  // If so.
  std::optional<size_t> seed_input;
  bool is_operator = false;
  std::string file_stem;
  std::shared_ptr<SubscriberList> subscriber_list = std::make_shared<SubscriberList>();
  ModelInfo info;
  std::shared_ptr<ModelMemory> memory;
  std::shared_ptr<FallbackWarnings> fallback_warnings;  // If it runs here.
  std::stop_source unloading;
  std::stop_source gone;

  // An unload takes the rest away, so the public API uses it only from inside the gate.
  mutable CallCounter gate;
  std::once_flag unloaded;
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Staging> staging;  // If it has stages and runs here.
  std::optional<StreamPool> pool;
  std::vector<StateTensor> states;  // Beside the plan's.
  ActorRef actor;
};

}  // namespace cuelight
