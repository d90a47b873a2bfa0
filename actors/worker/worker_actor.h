#pragma once

#include "cuelight/actors/api/runtime_state.h"

namespace cuelight {

// Each is called once, in a handler.
struct WorkerCallbacks {
  std::function<void(const Error&)> broken;  // Its device is, and it has begun to drain.
  std::function<void()> drained;
  std::function<void()> ended;  // It holds the runtime no more.
};

// Owns a worker's links and parts. It takes `draining`, `restarted` and `quit` from its own process.
std::unique_ptr<Actor> make_worker_actor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes,
                                         WorkerCallbacks callbacks);

}  // namespace cuelight
