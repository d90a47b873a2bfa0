#include "cuelight/actors/caf/actor_subscriber.h"

namespace cuelight {
namespace {

constexpr std::chrono::milliseconds kLongestPatience = std::chrono::years(100);  // More overflows the clock.

}  // namespace

ActorSubscriber::ActorSubscriber(Choose choose, std::chrono::milliseconds patience,
                                 std::function<void(Report)> deliver)
    : choose_(std::move(choose)),
      patience_(std::min(patience, kLongestPatience)),
      deliver_(std::move(deliver)) {}

void ActorSubscriber::answered(Status answer) {
  const std::lock_guard lock(mutex_);
  if (!answer_ || *answer_) answer_ = std::move(answer);
  changed_.notify_one();
}

// The host may keep what it is told for any time, so that holds none of the runtime's own things.
Result<Interest> ActorSubscriber::attach(const ObservedModel& model) {
  if (patience_.count() <= 0) return invalid("the patience must be more than zero");
  model_ = model;
  model_.plan.reset();
  return choose_ ? std::exchange(choose_, nullptr)(model_) : Interest();
}

Status ActorSubscriber::input_is_not_finite(uint64_t run, const Operand& input) {
  return deliver_and_wait(InputReport{run, input});
}

Status ActorSubscriber::node_ran(const NodeReport& report) { return deliver_and_wait(report); }

Status ActorSubscriber::run_ended(const RunReport& report) {
  RunReport bare = report;
  bare.schedule.reset();
  return deliver_and_wait(std::move(bare));
}

Status ActorSubscriber::deliver_and_wait(Report report) {
  std::unique_lock lock(mutex_);
  if (answer_ && !*answer_) return *answer_;
  answer_.reset();
  lock.unlock();
  deliver_(std::move(report));
  lock.lock();
  if (changed_.wait_for(lock, patience_, [this] { return answer_.has_value(); })) return *answer_;
  return failure(ErrorKind::kTimedOut, "the subscriber did not answer a report within {} ms",
                 patience_.count());
}

}  // namespace cuelight
