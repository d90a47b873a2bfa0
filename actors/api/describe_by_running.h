#pragma once

#include "cuelight/actors/api/model_state.h"

namespace cuelight {

// For a model that has stages, here or on workers: the first schedule of each stage that a run comes to.
Result<ScheduleInfo> describe_by_running(const Model::State& model, RunId id,
                                         const std::shared_ptr<Request>& request,
                                         const RunSettings& settings);

}  // namespace cuelight
