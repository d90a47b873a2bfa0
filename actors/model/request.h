#pragma once

#include <functional>
#include <stop_token>

#include "cuelight/actors/system/actor.h"
#include "cuelight/actors/system/typed_message.h"
#include "cuelight/devices/device.h"

// What travels by reference with the messages of a run.

namespace cuelight {

class RemoteValue;
class MemoryAccount;
class Observation;

using SharedSchedule = std::shared_ptr<const BoundSchedule>;

struct Answer {
  SharedSchedule schedule;  // Null from a model on workers,
  std::vector<Tensor> outputs;
  std::shared_ptr<const ScheduleInfo> outline;  // which gives this to a request for the schedule only.
  std::chrono::nanoseconds time_on_subscribers{};
  std::vector<std::shared_ptr<RemoteValue>>
      kept;  // Beside the request's, and null where the output has come.
  std::vector<bool>
      known;  // Beside the outputs of a model that has stages, which has no one schedule to tell that.
};

struct Request final : Reply<Answer> {
  uint32_t stage = 0;  // In a model that has stages, the one that these inputs are for.
  Feeds inputs;
  std::vector<bool> known;               // Beside the inputs of a part: whether its schedule has their data.
  SharedSchedule schedule;               // If the caller has asked for it already.
  std::chrono::nanoseconds time_used{};  // Of its timeout, for that or by earlier parts.
  Observation* observation = nullptr;    // The caller's, until it is answered.
  std::vector<LaunchId> launch_order;    // For a replay: these start first, and in this order.
  std::vector<std::span<std::byte>> buffers;  // Beside the outputs, or empty. The caller's, unless null.
  std::vector<bool> stays;  // Beside the outputs, or empty: whether one may stay in the device's own memory.
  // Beside the plan's states, if their new values may stay on workers: each present one that has stayed
  // there.
  std::vector<std::shared_ptr<RemoteValue>> kept;
  std::vector<uint64_t> lines;  // For the usher: the streams and state tensors that it needs its turn at.
  size_t line_width = 1;        // How many have their turn at once in each of those.
  size_t input_bytes = 0;       // Of those that this process holds for it, as a worker does.
  std::shared_ptr<MemoryAccount> account;  // For a pass through a stage under a memory cap: its run's.
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
};

using SubmitMessage = TypedMessage<wire::Message::SUBMIT, &wire::Message::Builder::initSubmit, Request>;
// To a model, which answers once it has freed its memory.
using QuitModelMessage = TypedMessage<wire::Message::QUIT, &wire::Message::Builder::setQuit, Reply<void>>;

// The fields of a `submit`, and its cancel.
struct RunSettings {
  std::chrono::nanoseconds timeout{};
  int priority = 0;
  uint64_t own_stream = 0;
  bool schedule_only = false;
  std::stop_token cancel;
};
void write_settings(wire::Message::Submit::Builder out, const RunSettings& terms);
std::chrono::nanoseconds read_duration(uint64_t nanoseconds);
RunSettings read_settings(wire::Message::Submit::Reader in);

// It is answered in any case, perhaps before this returns.
void send_request(const ActorRef& actor, RunId run, const std::shared_ptr<Request>& request,
                  const RunSettings& terms);
Error past_deadline(std::chrono::nanoseconds timeout);
// Views the caller's buffer as that output of the graph.
Result<Tensor> tensor_in_buffer(std::span<std::byte> buffer, const Port& output, const TensorType& type);

// With `scheduled`.
struct MadeSchedule final : Attachment {
  Result<SharedSchedule> schedule;
};

// With `leased`.
struct Lease final : Attachment {
  Table<StreamId, ActorRef> streams;
  Table<EventId, EventFlag*> events;
};

// With `start` and `launch`, and with the `lease` of a run that is one launch.
struct RunWork final : Attachment {
  SharedSchedule bound;
  std::shared_ptr<const Lease> lease;
  std::unique_ptr<DeviceRun> on_device;
  Observation* observation = nullptr;
  // Set if it is one launch. The device then starts that with the lease, ends both together, and tells the
  // model by `launchEnded`, which saves five of a small run's nine messages.
  std::optional<RunOperands> whole;
  // Only the device's actor changes these.
  bool is_stopped = false;
  std::vector<LaunchId> launches_due;  // What is left of a replay's order, the next one last.

  const Schedule& schedule() const { return bound->schedule(); }
  // One of the steps that `step` waits for whose event has not fired, or kNoStep.
  StepId awaited_by(StepId step) const;
};

Frame notify_frame(RunId run, EventId event);
Frame launch_ended_frame(RunId run, LaunchId launch, const Status& status);

// A launch that has its cores, on its way to the thread that will lead it.
class GrantedLaunch {
 public:
  GrantedLaunch(RunId run, LaunchId launch, std::shared_ptr<RunWork> work, ActorRef device)
      : run_(run), launch_(launch), work_(std::move(work)), device_(std::move(device)) {}

  RunId run() const { return run_; }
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
