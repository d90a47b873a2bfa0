#include "cuelight/actors/call.h"
#include "cuelight/actors/guarded.h"

namespace cuelight {

struct PendingRun::State {
  // It takes the callback away, so that what that holds ends on the callbacks' thread.
  void end(Result<Outputs> outcome, Runtime::State& runtime) {
    if (callback) {
      runtime.callbacks.push([call = std::exchange(callback, nullptr), outcome]() mutable {
        // Nobody is there to hear of an exception, and later callbacks must still come.
        std::ignore = guarded([&] { return call(std::move(outcome)), Status(); });
      });
    }
    const std::lock_guard lock(mutex);
    result = std::move(outcome);
    ended.notify_all();
  }

  RunCallback callback;
  std::stop_source stop;
  std::mutex mutex;
  std::condition_variable ended;
  std::optional<Result<Outputs>> result;
};

bool PendingRun::wait_for(std::chrono::nanoseconds patience) const {
  std::unique_lock lock(state_->mutex);
  return state_->ended.wait_for(lock, read_duration(std::max<int64_t>(patience.count(), 0)),
                                [this] { return state_->result.has_value(); });
}

Result<Outputs> PendingRun::get() const {
  std::unique_lock lock(state_->mutex);
  state_->ended.wait(lock, [this] { return state_->result.has_value(); });
  return *state_->result;
}

void PendingRun::cancel() const { state_->stop.request_stop(); }

PendingRun Model::submit(std::span<const NamedTensor> inputs, const RunOptions& options,
                         RunCallback callback) const {
  const auto pending = std::make_shared<PendingRun::State>();
  pending->callback = std::move(callback);
  Runtime::State& runtime = *state_->runtime;
  const auto call = std::make_shared<Call>(*state_);
  const Status prepared = guarded([&] { return call->prepare(inputs, options, pending->stop.get_token()); });
  if (!prepared) {
    pending->end(Failure(prepared.error()), runtime);
    return PendingRun(pending);
  }
  // It passes the first messages, so that the run has its place in line, but takes none of the work.
  runtime.services.scheduler.lend(RunId{}, [&] {
    Call::start(call,
                [pending, &runtime](Result<Outputs> outcome) { pending->end(std::move(outcome), runtime); });
  });
  return PendingRun(pending);
}

}  // namespace cuelight
