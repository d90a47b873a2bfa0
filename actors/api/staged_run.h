#pragma once

#include "cuelight/actors/api/model_state.h"

namespace cuelight {

// Guides a run through the stages of a model in this process, on the calling thread. Each pass through a
// stage is a request to the model's actor, like a whole run of a model without stages.
Result<Answer> run_in_stages(const Model::State& model, const Request& request, const RunSettings& settings);

// For a model that has stages, here or on workers: the first schedule of each stage that a run comes to.
Result<ScheduleInfo> describe_by_running(const Model::State& model, RunId id,
                                         const std::shared_ptr<Request>& request,
                                         const RunSettings& settings);

}  // namespace cuelight
