#pragma once

#include "cuelight/actors/cluster/cluster.h"
#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/loading/load_deadline.h"
#include "cuelight/actors/model/request.h"
#include "cuelight/actors/observe/report_channel.h"

namespace cuelight {

// Takes a model's runs to where the model is placed. Each kind of placement is one subclass, which
// Model::State::create() chooses. Its caller keeps the model loaded and the runs in order: see Call.
class Executor {
 public:
  // For a replay: the launches that start first.
  using LaunchOrder = std::function<std::vector<LaunchId>(const Schedule&)>;
  struct ScheduleAhead {
    SharedSchedule schedule;                              // Null unless this process has made one.
    std::optional<std::vector<TensorType>> output_types;  // Empty unless the whole model was scheduled.
  };

  virtual ~Executor() = default;

  // It takes `submit`, `cancel` and `quit`.
  const ActorRef& actor() const { return actor_; }

  // Executes a whole run, which the subscribers see, and waits for it.
  Result<Answer> run(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                     RunSubscribers subscribers, const LaunchOrder& order = {}) const;
  // Likewise, without waiting. The request is answered in any case, and the model must last until then.
  void start(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
             RunSubscribers subscribers) const;
  // The schedule for the request's inputs.
  Result<ScheduleInfo> describe(RunId id, const std::shared_ptr<Request>& request,
                                RunSettings settings) const;

  // Schedules as much of the model as the shapes of these inputs decide, which may be nothing.
  virtual Result<ScheduleAhead> schedule_ahead(Feeds inputs, const LoadDeadline& deadline) const = 0;
  // Given the deadline of a load, it waits until the model is placed.
  virtual Result<ModelLocation> locate(const LoadDeadline* load = nullptr) const = 0;
  // Lets the run leave its states' new values where it computes them.
  virtual void keep_states(Request& request) const = 0;
  // Whether its background work may read memory that the caller gave to the load.
  virtual bool reads_callers_memory() const = 0;

 protected:
  Executor(const Model::State& model, ActorRef actor) : model_(model), actor_(std::move(actor)) {}

  // Sends one request to the actor, and waits. It sets the request's `answer`.
  Result<Answer> ask(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings) const;
  Result<Answer> ask_for_schedule(Feeds inputs, const LoadDeadline& deadline, uint32_t stage = 0) const;
  // Copies from the device `all` inputs, or those that a schedule is made from or that kernels cannot read.
  Status copy_inputs_to_host(Request& request, bool all) const;

  const Model::State& model_;

 private:
  // Whether a run that is neither observed nor replayed is one request, and so needs no thread of its own.
  virtual bool is_one_request() const { return true; }
  // For a run that is neither observed nor replayed. Empty if it must take the usual way.
  virtual std::optional<Result<Answer>> try_in_place(RunId /*id*/, const Request& /*request*/,
                                                     const RunSettings& /*settings*/) const {
    return std::nullopt;
  }
  // Any other run. It begins the request's observation, if there is one.
  virtual Result<Answer> execute(RunId id, const std::shared_ptr<Request>& request,
                                 const RunSettings& settings, const LaunchOrder& order) const = 0;
  // Before each request goes to the actor.
  virtual Status prepare(Request& request, const RunSettings& settings) const = 0;
  void submit(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings) const;

  ActorRef actor_;
};

}  // namespace cuelight
