#pragma once

#include "cuelight/actors/api/model_state.h"

namespace cuelight {

// Takes a run that has no caller, but is observed or has stages, on a guiding thread. While all of the
// model's share of those are busy it waits at the usher, which keeps its deadline. It is answered in any
// case.
void run_in_background(const Model::State& model, RunId id, const std::shared_ptr<Request>& request,
                       const RunSettings& settings, RunSubscribers subscribers);

}  // namespace cuelight
