#pragma once

#include <mutex>

#include "cuelight/actors/run.h"

namespace cuelight {

// A state tensor's value that has stayed on a worker, which forgets it when this ends. Safe from any thread.
class Kept {
 public:
  Kept(ActorRef model, uint64_t id) : model_(std::move(model)), id_(id) {}
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept();

  uint64_t id() const { return id_; }
  // Whether a run of that model might use it where it is.
  bool can_serve(const ActorRef& model) const { return model == model_ && !at_home(); }
  // Calls `done` once it is at home. One caller at a time.
  void fetch(std::function<void(const Result<Tensor>&)> done);

  // The value once it has been fetched, or why it is lost.
  std::optional<Result<Tensor>> at_home() const;
  void arrive(const Result<Tensor>& value);

 private:
  ActorRef model_;
  uint64_t id_;
  mutable std::mutex mutex_;
  std::optional<Result<Tensor>> home_;
  std::function<void(const Result<Tensor>&)> waiting_;
};

// Makes inputs of the request's kept values that have come home. One that has not, or null.
Result<const Kept*> take_states_at_home(Request& request, const Plan& plan);

}  // namespace cuelight
