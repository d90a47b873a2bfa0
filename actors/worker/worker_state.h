#pragma once

#include "cuelight/actors/worker/worker_actor.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

struct Worker::State {
  // `runtime` has links. Given a model, which has a runtime of its own, it serves only that.
  static Result<std::shared_ptr<State>> create(std::shared_ptr<Runtime::State> runtime,
                                               const WorkerOptions& options,
                                               std::shared_ptr<const NamedModel> published = {});
  ~State();

  void stop_listening();

  std::shared_ptr<const NamedModel> published;  // So that the actor is not the last to hold it.
  std::shared_ptr<Runtime::State> runtime;
  std::shared_ptr<WorkerProgress> progress = std::make_shared<WorkerProgress>();
  ActorRef actor;
  std::string address;
  std::mutex listener_mutex;
  std::unique_ptr<Network::Listener> listener;
};

}  // namespace cuelight
