#pragma once

#include "cuelight/actors/api/model_state.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "support/graph_builder.h"
#include "support/scratch_folder.h"

namespace cuelight::test {

inline Runtime runtime_with(int threads, TestSeams seams = {}) {
  return Runtime(must(Runtime::State::create({.threads = threads}, std::move(seams))));
}

template <class T>
ErrorKind kind_of(const Result<T>& result) {
  return result ? ErrorKind::kInternal : result.error().kind;
}

// Through a file, which is gone again when the model runs.
inline Model load(const Runtime& runtime, const Plan& plan, const ModelOptions& options = {}) {
  const ScratchFolder folder;
  must(write_plan(folder / "model.plan", plan));
  return must(runtime.load(folder / "model.plan", options));
}

inline Result<std::vector<Tensor>> run(const Model& model, const Tensor& input,
                                       const RunOptions& options = {}) {
  return model.run(std::vector<NamedTensor>{{"", input}}, options);
}

}  // namespace cuelight::test
