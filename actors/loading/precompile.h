#pragma once

#include "cuelight/actors/api/model_state.h"

// Schedules that are made before any run.

namespace cuelight {

struct Precompiled {
  std::vector<SharedSchedule> schedules;  // None from workers.
  size_t arena_bytes = 0;                 // The largest of theirs.
  bool is_partial = false;                // Whether they leave out stages of the model.
  bool is_complete = true;                // Whether every run that uses all defaults takes one of them.
};

// For the model's gears or its fixed shapes, whose errors and packing of weights belong to loading. It adds
// the gears' outputs to the model's info. `copies` is how many replicas take turns to answer.
Result<Precompiled> precompile(Model::State& model, const LoadDeadline& deadline, size_t copies = 1);

// For a model that only measures.
Result<ModelSizes> sizes_of(Model::State& model, const LoadDeadline& deadline);

// With open sizes there is no schedule yet for a strict check to fail. So this tries some sizes, and reports
// an error that goes away without the checks.
Status try_strict_checks(const Model::State& model, const LoadDeadline& deadline);

}  // namespace cuelight
