#include "cuelight/actors/device/stream_actor.h"

#include "cuelight/actors/device/launch.h"
#include "cuelight/actors/system/services.h"

namespace cuelight {
namespace {

class StreamActor final : public ProtocolActor {
 public:
  StreamActor(uint64_t id, ActorRef device, const Services& services)
      : ProtocolActor(fmt::format("stream {}", id), services), device_(std::move(device)) {}

 private:
  struct Assignment {
    RunId run{};
    ActorRef model;
    std::shared_ptr<RunWork> work;
    StreamId logical{};
    int priority = 0;
    std::span<const LaunchId> launches;  // Those that have not ended.
    bool awaits_event = false;
    bool is_aborted = false;
  };

  void handle(RunId run, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::START:
        assignment_ = {run, sender(), StartMessage::read(message, frame),
                       static_cast<StreamId>(message.getStart().getLogicalStream()),
                       message.getStart().getPriority()};
        assignment_.launches = schedule().wiring.streams[assignment_.logical];
        return advance();
      case wire::Message::LAUNCH_ENDED:
        return end_launch(read_status(message.getLaunchEnded()));
      case wire::Message::ABORT:
        assignment_.is_aborted |= run == assignment_.run;
        [[fallthrough]];
      case wire::Message::NOTIFY:
        // Otherwise the stream has left that run, or will see the flag when it gets to the wait.
        if (run == assignment_.run && assignment_.awaits_event) advance();
        return;
      case wire::Message::QUIT:
        return quit();
      default:
        throw UnexpectedMessage();
    }
  }

  const Schedule& schedule() const { return assignment_.work->schedule(); }
  const Launch& launch_at(size_t position) const {
    return schedule().wiring.launches[assignment_.launches[position]];
  }
  bool runs(StepId step) const { return schedule().placement.tasks[step].stream == assignment_.logical; }

  void advance() {
    if (assignment_.launches.empty()) return drain({});
    if (assignment_.work->is_suspended()) return await_other_shard();
    const StepId first = launch_at(0).steps.front();
    const StepId awaited = runs(first) ? assignment_.work->awaited_by(first) : kNoStep;
    assignment_.awaits_event = awaited != kNoStep;
    if (!assignment_.awaits_event) return ask_for_cores();
    if (assignment_.is_aborted) {
      drain(failure(ErrorKind::kCancelled, "stream {} held no cores while {}", index_of(assignment_.logical),
                    schedule().describe_wait(first, awaited)));
    }
  }

  void await_other_shard() {
    ShardRun& shard = *assignment_.work->shard;
    if (assignment_.is_aborted) {
      const StepId step = launch_at(0).steps[*assignment_.work->on_device->suspended_at()];
      return drain(failure(ErrorKind::kCancelled, "stream {} held no cores while {} waited for {}",
                           index_of(assignment_.logical), schedule().describe_task(step),
                           shard.awaited_worker()));
    }
    assignment_.awaits_event = shard.call_on_arrival(
        [stream = self(), run = assignment_.run] { stream.send(notify_frame(run, kNoEvent)); });
    if (!assignment_.awaits_event) ask_for_cores();
  }

  void ask_for_cores() {
    const bool is_followed = assignment_.launches.size() > 1 &&
                             schedule().placement.tasks[launch_at(1).steps.front()].waits.empty();
    const auto ask = [&](auto launch) {
      launch.setIndex(index_of(assignment_.launches.front()));
      launch.setCores(launch_at(0).cores);
      launch.setStreams(launch_at(0).streams.size());
      launch.setPriority(assignment_.priority);
      launch.setIsFollowed(is_followed);
    };
    send(device_, LaunchMessage::make(assignment_.run, assignment_.work, ask));
  }

  void end_launch(const Status& status) {
    if (!status) return drain(status);
    if (assignment_.work->is_suspended()) return advance();
    const StepId last = launch_at(0).steps.back();
    if (const EventId event = schedule().wiring.notifies[last]; event != kNoEvent && runs(last)) {
      for (const StreamId listener : schedule().wiring.events[event].listeners) {
        send(assignment_.work->lease->streams[listener], notify_frame(assignment_.run, event));
      }
    }
    assignment_.launches = assignment_.launches.subspan(1);
    advance();
  }

  void drain(const Status& status) {
    const Assignment done = std::exchange(assignment_, {});
    send(done.model, make_frame(done.run, [&](auto out) {
           auto drained = out.initStreamDrained();
           drained.setLogicalStream(index_of(done.logical));
           write_status(drained, status);
         }));
  }

  ActorRef device_;
  Assignment assignment_;
};

}  // namespace

std::unique_ptr<Actor> make_stream_actor(uint64_t id, ActorRef device, const Services& services) {
  return std::make_unique<StreamActor>(id, std::move(device), services);
}

}  // namespace cuelight
