#pragma once

#include <map>
#include <mutex>

#include "cuelight/actors/model/request.h"

namespace cuelight {

// From a run that waits for a value. A `cancel` of that run ends the wait.
struct FetchWait final : Attachment {
  RunId run{};
  RunSettings settings;
  std::chrono::steady_clock::time_point deadline;
  std::weak_ptr<RemoteValue> value;
};
// Nothing is attached if no run waits.
using FetchStateMessage =
    TypedMessage<wire::Message::FETCH_STATE, &wire::Message::Builder::setFetchState, FetchWait>;

// A state tensor's value that has stayed on a worker, which forgets it when this ends. Safe from any thread.
class RemoteValue {
 public:
  RemoteValue(ActorRef model, uint64_t id) : model_(std::move(model)), id_(id) {}
  ~RemoteValue();

  uint64_t id() const { return id_; }
  // Whether a run of that model might use it where it is.
  bool can_serve(const ActorRef& model) const { return model == model_ && !fetched(); }
  const ActorRef& model() const { return model_; }
  // Calls `done` once it has been fetched, or `wait` has ended.
  void fetch(std::function<void(const Result<Tensor>&)> done, std::shared_ptr<FetchWait> wait);
  // The value is still fetched, for the next caller.
  void end_wait(RunId run, const Error& why);

  // The value once it has been fetched, or why it is lost.
  std::optional<Result<Tensor>> fetched() const;
  void arrive(const Result<Tensor>& value);

 private:
  ActorRef model_;
  uint64_t id_;
  mutable std::mutex mutex_;
  std::optional<Result<Tensor>> fetched_;
  // Copies of a conversation share the value, and each may wait for it.
  std::multimap<RunId, std::function<void(const Result<Tensor>&)>> waiting_;
};

// The runs that wait for one model's remote values, perhaps to run another model.
class FetchWaits {
 public:
  void add(std::shared_ptr<FetchWait> wait) { waits_.push_back(std::move(wait)); }
  // Ends those that are cancelled or overdue. Returns the next deadline.
  std::chrono::steady_clock::time_point check();

 private:
  std::vector<std::shared_ptr<FetchWait>> waits_;
};

// Makes inputs of the request's remote values that have been fetched. One that has not, or null.
Result<const RemoteValue*> use_fetched_states(Request& request, const Plan& plan);

}  // namespace cuelight
