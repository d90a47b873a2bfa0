#pragma once

#include "cuelight/actors/api/local_executor.h"
#include "cuelight/runtime/stages/staging.h"

namespace cuelight {

// For a model that has stages and runs in this process. The calling thread takes a run through them, and each
// pass through a stage is a request to the model's actor, like a whole run of a model without stages.
class StagedExecutor final : public LocalExecutor {
 public:
  // `builder` has the stages of `staging`.
  StagedExecutor(const Model::State& model, std::shared_ptr<ScheduleBuilder> builder,
                 std::unique_ptr<const Staging> staging)
      : LocalExecutor(model, std::move(builder)), staging_(std::move(staging)) {}

  Result<ScheduleAhead> schedule_ahead(Feeds inputs, const LoadDeadline& deadline) const override;
  // The interpreter reads every output.
  void keep_states(Request& /*request*/) const override {}

 private:
  class StageRunner;

  bool is_one_request() const override { return false; }
  Result<Answer> execute(RunId id, const std::shared_ptr<Request>& request, const RunSettings& settings,
                         const LaunchOrder& order) const override;

  std::unique_ptr<const Staging> staging_;
};

}  // namespace cuelight
