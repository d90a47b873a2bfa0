#pragma once

#include "cuelight/actors/device/shard_run.h"
#include "cuelight/actors/system/actor.h"
#include "cuelight/actors/system/typed_message.h"
#include "cuelight/devices/device.h"

namespace cuelight {

class Observation;

using SharedSchedule = std::shared_ptr<const BoundSchedule>;

// The streams and events that a run holds.
struct Lease final : Attachment {
  Table<StreamId, ActorRef> streams;
  Table<EventId, EventFlag*> events;
};

// What the streams and the device need to execute a run.
struct RunWork final : Attachment {
  SharedSchedule bound;
  std::shared_ptr<const Lease> lease;
  std::unique_ptr<DeviceRun> on_device;
  Observation* observation = nullptr;
  std::shared_ptr<ShardRun> shard;
  // Set if it is one launch. The device then starts that with the lease, ends both together, and tells the
  // model by `launchEnded`, which saves five of a small run's nine messages.
  std::optional<RunOperands> single_launch;
  // Only the device's actor changes these.
  bool is_stopped = false;
  std::vector<LaunchId> launches_due;  // What is left of a replay's order, the next one last.

  const Schedule& schedule() const { return bound->schedule(); }
  // Its launch has given up its cores until another shard has sent something.
  bool is_suspended() const { return on_device->suspended_at().has_value(); }
  // One of the steps that `step` waits for whose event has not fired, or kNoStep.
  StepId awaited_by(StepId step) const;
};

// Only a run that is one launch attaches its work.
using LeaseMessage = TypedMessage<wire::Message::LEASE, &wire::Message::Builder::initLease, RunWork>;
// One with a fault has no attachment.
using LeasedMessage = TypedMessage<wire::Message::LEASED, &wire::Message::Builder::initLeased, Lease>;
using StartMessage = TypedMessage<wire::Message::START, &wire::Message::Builder::initStart, RunWork>;
using LaunchMessage = TypedMessage<wire::Message::LAUNCH, &wire::Message::Builder::initLaunch, RunWork>;

Frame notify_frame(RunId run, EventId event);
Frame launch_ended_frame(RunId run, LaunchId launch, const Status& status);

// A launch that has its cores, on its way to the thread that will lead it.
class GrantedLaunch {
 public:
  GrantedLaunch(RunId run, LaunchId launch, std::shared_ptr<RunWork> work, ActorRef device)
      : run_(run), launch_(launch), work_(std::move(work)), device_(std::move(device)) {}

  RunId run() const { return run_; }
  // After the first only if the launch was suspended.
  size_t first_step() const { return work_->on_device->suspended_at().value_or(0); }
  bool is_suspended() const { return work_->is_suspended(); }
  size_t step_count() const { return steps().size(); }
  // Whether executing that step would not wait. For a scheduler that also runs the actors on this thread.
  bool can_run(size_t step) const { return work_->is_stopped || work_->awaited_by(steps()[step]) == kNoStep; }
  Status execute(size_t begin, size_t end) const;
  // Gives the cores back.
  void end(const Status& status) const { device_.send(launch_ended_frame(run_, launch_, status)); }

 private:
  const std::vector<StepId>& steps() const { return work_->schedule().wiring.launches[launch_].steps; }

  RunId run_;
  LaunchId launch_;
  std::shared_ptr<RunWork> work_;
  ActorRef device_;
};

}  // namespace cuelight
