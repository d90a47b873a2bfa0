#pragma once

#include "cuelight/actors/worker/worker_actor.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

struct Worker::State {
  // `runtime` has links. Given a program's models, it offers only those.
  static Result<std::shared_ptr<State>> create(std::shared_ptr<Runtime::State> runtime,
                                               const WorkerOptions& options, ProgramModels own = {});
  ~State();

  void stop_listening();

  ProgramModels own;  // So that the actor is not the last to hold them.
  std::shared_ptr<Runtime::State> runtime;
  std::shared_ptr<WorkerProgress> progress = std::make_shared<WorkerProgress>();
  ActorRef actor;
  std::string address;
  std::mutex listener_mutex;
  std::unique_ptr<Network::Listener> listener;
};

}  // namespace cuelight
