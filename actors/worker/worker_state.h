#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

struct Worker::State {
  // `runtime` has links.
  static Result<std::shared_ptr<State>> create(std::shared_ptr<Runtime::State> runtime,
                                               const WorkerOptions& options);
  ~State();

  // Shared with the actor.
  struct Progress {
    std::mutex mutex;
    std::condition_variable_any changed;
    Status health;
    bool has_drained = false;
    bool has_ended = false;
  };

  void stop_listening();

  std::shared_ptr<Runtime::State> runtime;
  std::shared_ptr<Progress> progress = std::make_shared<Progress>();
  ActorRef actor;
  std::string address;
  std::mutex listener_mutex;
  std::unique_ptr<Network::Listener> listener;
};

}  // namespace cuelight
