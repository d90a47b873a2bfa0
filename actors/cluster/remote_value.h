#pragma once

#include <mutex>

#include "cuelight/actors/model/request.h"

namespace cuelight {

// With `fetchKept`, from a run that waits for the value. A `cancel` of that run ends the wait.
struct FetchWait final : Attachment {
  RunId run{};
  RunSettings terms;
  std::chrono::steady_clock::time_point deadline;
  std::weak_ptr<RemoteValue> kept;
};

// A state tensor's value that has stayed on a worker, which forgets it when this ends. Safe from any thread.
class RemoteValue {
 public:
  RemoteValue(ActorRef model, uint64_t id) : model_(std::move(model)), id_(id) {}
  RemoteValue(const RemoteValue&) = delete;
  RemoteValue& operator=(const RemoteValue&) = delete;
  ~RemoteValue();

  uint64_t id() const { return id_; }
  // Whether a run of that model might use it where it is.
  bool can_serve(const ActorRef& model) const { return model == model_ && !at_home(); }
  const ActorRef& model() const { return model_; }
  // Calls `done` once it is at home, or `wait` has ended. One caller at a time.
  void fetch(std::function<void(const Result<Tensor>&)> done, std::shared_ptr<FetchWait> wait);
  // The value goes on to come home, for the next caller.
  void end_wait(RunId run, const Error& why);

  // The value once it has been fetched, or why it is lost.
  std::optional<Result<Tensor>> at_home() const;
  void arrive(const Result<Tensor>& value);

 private:
  ActorRef model_;
  uint64_t id_;
  mutable std::mutex mutex_;
  std::optional<Result<Tensor>> home_;
  std::function<void(const Result<Tensor>&)> waiting_;
  RunId waiting_run_{};
};

// The runs that wait for one model's kept values, perhaps to run another model.
class FetchWaits {
 public:
  void add(std::shared_ptr<FetchWait> wait) { waits_.push_back(std::move(wait)); }
  // Ends those that are cancelled or overdue. Returns the next deadline.
  std::chrono::steady_clock::time_point check();

 private:
  std::vector<std::shared_ptr<FetchWait>> waits_;
};

// Makes inputs of the request's kept values that have come home. One that has not, or null.
Result<const RemoteValue*> take_states_at_home(Request& request, const Plan& plan);

}  // namespace cuelight
