#pragma once

#include "cuelight/actors/api/executor.h"
#include "cuelight/actors/cluster/cluster_model.h"

namespace cuelight {

// For a model on the runtime's workers. It spawns the model's actor, which begins to place the model.
std::unique_ptr<Executor> make_cluster_executor(const Model::State& model, const ModelOptions& options,
                                                ModelToPlace::Purpose purpose);

}  // namespace cuelight
