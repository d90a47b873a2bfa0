#pragma once

#include <condition_variable>
#include <mutex>

#include "cuelight/dump/report_wire.h"

namespace cuelight {

// The subscriber that stands for an actor of the host's. It holds its thread until that actor has answered,
// so the actor's pace becomes the subscription's.
class ActorSubscriber final : public Subscriber {
 public:
  using Choose = std::function<Result<Interest>(const ObservedModel&)>;
  // `deliver` returns at once, and leads to a call of answered().
  ActorSubscriber(Choose choose, std::chrono::milliseconds patience, std::function<void(Report)> deliver);

  // Once it is attached.
  const ObservedModel& model() const { return model_; }
  // From any thread. A failure is final, and may come unasked.
  void answered(Status answer);

  Result<Interest> attach(const ObservedModel& model) override;
  Status input_is_not_finite(uint64_t run, const Operand& input) override;
  Status node_ran(const NodeReport& report) override;
  Status run_ended(const RunReport& report) override;

 private:
  Status deliver_and_wait(Report report);

  Choose choose_;
  std::chrono::milliseconds patience_;
  std::function<void(Report)> deliver_;
  ObservedModel model_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Status> answer_;
};

}  // namespace cuelight
