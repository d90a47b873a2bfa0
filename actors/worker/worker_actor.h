#pragma once

#include "cuelight/actors/worker/named_models.h"

namespace cuelight {

// What a worker's actor tells the threads that wait for it. Only the actor writes, so it reads without a
// lock.
struct WorkerProgress {
  template <class T>
  void set(T WorkerProgress::*field, T value) {
    const std::lock_guard lock(mutex);
    this->*field = std::move(value);
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  Status health;  // An error once its device is broken, and it has begun to drain.
  bool has_drained = false;
  bool has_ended = false;  // It holds the runtime no more.
};

// What a program offers of its own models, which have a runtime of their own. A worker has neither.
struct ProgramModels {
  const Model::State* first() const {
    return published ? published->model.get() : watched.empty() ? nullptr : watched.front().get();
  }

  std::shared_ptr<const NamedModel> published;
  std::vector<std::shared_ptr<Model::State>> watched;
};

// Owns a worker's links and parts. It takes `draining`, `restarted` and `quit` from its own process.
std::unique_ptr<Actor> make_worker_actor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes,
                                         const ProgramModels& own,
                                         const std::shared_ptr<WorkerProgress>& progress);

}  // namespace cuelight
