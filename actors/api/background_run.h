#pragma once

#include "cuelight/actors/api/model_state.h"

namespace cuelight {

// Takes a run that has no caller, but is observed or has stages, on one of the runtime's run threads. While
// the model's share of those is busy it waits in the run order, which enforces its deadline. It is answered
// in any case.
void run_in_background(const Model::State& model, RunId id, const std::shared_ptr<Request>& request,
                       const RunSettings& settings, RunSubscribers subscribers);

}  // namespace cuelight
