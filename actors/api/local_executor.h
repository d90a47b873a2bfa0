#pragma once

#include "cuelight/actors/api/executor.h"
#include "cuelight/actors/model/schedule_builder.h"

namespace cuelight {

// For a model that runs in this process, with one schedule for each run.
class LocalExecutor : public Executor {
 public:
  // Spawns the model's actor, which gets its schedules from `builder`.
  LocalExecutor(const Model::State& model, std::shared_ptr<ScheduleBuilder> builder);

  Result<ScheduleAhead> schedule_ahead(Feeds inputs, const LoadDeadline& deadline) const override;
  Result<ModelLocation> locate(const LoadDeadline* load) const override;
  void keep_states(Request& request) const override;
  bool reads_callers_memory() const override { return true; }

 protected:
  Result<SharedSchedule> schedule_for(const Request& request, RunSettings settings) const;
  // Like ask(), in two requests, because observing and replaying need the schedule before the run.
  Result<Answer> ask_with_schedule(RunId id, const std::shared_ptr<Request>& request,
                                   const RunSettings& settings,
                                   const std::function<void(const SharedSchedule&)>& use_schedule) const;

 private:
  Result<Answer> execute(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                         const LaunchOrder& order) const override;
  Status prepare(Request& request, const RunSettings& settings) const override;
};

}  // namespace cuelight
