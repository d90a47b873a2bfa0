#include "cuelight/actors/api/call.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {

struct PendingRun::State {
  enum class Phase : uint8_t { kOpen, kCancelled, kEnded };

  // The first of a cancel and the run's end decides.
  Phase decide(Phase wanted) {
    Phase before = Phase::kOpen;
    return phase.compare_exchange_strong(before, wanted) ? wanted : before;
  }

  // A run may reach its end before the cancel arrives.
  void intercept(Result<Answer>& answer) {
    if (decide(Phase::kEnded) == Phase::kCancelled &&
        (answer || answer.error().kind != ErrorKind::kCancelled))
      answer = failure(ErrorKind::kCancelled, "the run was cancelled as it ended");
  }

  // It takes the callback away, so that what that holds ends on the callbacks' thread.
  void end(Result<Outputs> outcome, Runtime::State& runtime) {
    if (callback) {
      runtime.callbacks.push([call = std::exchange(callback, nullptr), outcome]() mutable {
        // Nobody could catch an exception, and later callbacks must still come.
        std::ignore = guarded([&] { return call(std::move(outcome)), Status(); });
      });
    }
    const std::lock_guard lock(mutex);
    result = std::move(outcome);
    ended.notify_all();
  }

  RunCallback callback;
  std::atomic<Phase> phase = Phase::kOpen;
  std::stop_source stop;
  std::mutex mutex;
  std::condition_variable ended;
  std::optional<Result<Outputs>> result;
};

bool PendingRun::wait_for(std::chrono::nanoseconds timeout) const {
  std::unique_lock lock(state_->mutex);
  return state_->ended.wait_for(lock, read_duration(std::max<int64_t>(timeout.count(), 0)),
                                [this] { return state_->result.has_value(); });
}

Result<Outputs> PendingRun::get() const {
  std::unique_lock lock(state_->mutex);
  state_->ended.wait(lock, [this] { return state_->result.has_value(); });
  return *state_->result;
}

bool PendingRun::cancel() const {
  if (state_->decide(State::Phase::kCancelled) != State::Phase::kCancelled) return false;
  state_->stop.request_stop();
  return true;
}

PendingRun Model::submit(std::span<const NamedTensor> inputs, const RunOptions& options,
                         RunCallback callback) const {
  const auto pending = std::make_shared<PendingRun::State>();
  pending->callback = std::move(callback);
  Runtime::State& runtime = *state_->runtime;
  const auto call = std::make_shared<Call>(*state_);
  const Status prepared = guarded([&] { return call->prepare(inputs, options, pending->stop.get_token()); });
  if (!prepared) {
    pending->phase = PendingRun::State::Phase::kEnded;
    pending->end(Failure(prepared.error()), runtime);
    return PendingRun(pending);
  }
  // It passes the first messages, so that the run has its place in the run order, but takes none of the work.
  runtime.services.scheduler.lend(RunId{}, [&] {
    Call::start(
        call, [pending](Result<Answer>& answer) { pending->intercept(answer); },
        [pending, &runtime](Result<Outputs> outcome) { pending->end(std::move(outcome), runtime); });
  });
  return PendingRun(pending);
}

}  // namespace cuelight
