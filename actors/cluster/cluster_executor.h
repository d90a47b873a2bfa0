#pragma once

#include "cuelight/actors/api/executor.h"

namespace cuelight {

// For a model on the runtime's workers. It spawns the model's actor, which begins to place the model.
std::unique_ptr<Executor> make_cluster_executor(const Model::State& model, const ModelOptions& options);

}  // namespace cuelight
