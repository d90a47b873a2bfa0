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
  struct Duty {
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
        duty_ = {run, sender(), StartMessage::read(message, frame),
                 static_cast<StreamId>(message.getStart().getLogicalStream()),
                 message.getStart().getPriority()};
        duty_.launches = schedule().wiring.streams[duty_.logical];
        return advance();
      case wire::Message::LAUNCH_ENDED:
        return end_launch(read_status(message.getLaunchEnded()));
      case wire::Message::ABORT:
        duty_.is_aborted |= run == duty_.run;
        [[fallthrough]];
      case wire::Message::NOTIFY:
        // Otherwise the stream has left that run, or will see the flag when it gets to the wait.
        if (run == duty_.run && duty_.awaits_event) advance();
        return;
      case wire::Message::QUIT:
        return quit();
      default:
        throw UnexpectedMessage();
    }
  }

  const Schedule& schedule() const { return duty_.work->schedule(); }
  const Launch& launch_at(size_t position) const {
    return schedule().wiring.launches[duty_.launches[position]];
  }
  bool runs(StepId step) const { return schedule().placement.tasks[step].stream == duty_.logical; }

  void advance() {
    if (duty_.launches.empty()) return drain({});
    const StepId first = launch_at(0).steps.front();
    const StepId awaited = runs(first) ? duty_.work->awaited_by(first) : kNoStep;
    duty_.awaits_event = awaited != kNoStep;
    if (!duty_.awaits_event) return ask_for_cores();
    if (duty_.is_aborted) {
      drain(failure(ErrorKind::kCancelled, "stream {} held no cores while {}", index_of(duty_.logical),
                    schedule().describe_wait(first, awaited)));
    }
  }

  void ask_for_cores() {
    const bool is_followed =
        duty_.launches.size() > 1 && schedule().placement.tasks[launch_at(1).steps.front()].waits.empty();
    const auto ask = [&](auto launch) {
      launch.setIndex(index_of(duty_.launches.front()));
      launch.setCores(launch_at(0).cores);
      launch.setStreams(launch_at(0).streams.size());
      launch.setPriority(duty_.priority);
      launch.setIsFollowed(is_followed);
    };
    send(device_, LaunchMessage::make(duty_.run, duty_.work, ask));
  }

  void end_launch(const Status& status) {
    if (!status) return drain(status);
    const StepId last = launch_at(0).steps.back();
    if (const EventId event = schedule().wiring.notifies[last]; event != kNoEvent && runs(last)) {
      for (const StreamId listener : schedule().wiring.events[event].listeners) {
        send(duty_.work->lease->streams[listener], notify_frame(duty_.run, event));
      }
    }
    duty_.launches = duty_.launches.subspan(1);
    advance();
  }

  void drain(const Status& status) {
    const Duty done = std::exchange(duty_, {});
    send(done.model, make_frame(done.run, [&](auto out) {
           auto drained = out.initStreamDrained();
           drained.setLogicalStream(index_of(done.logical));
           write_status(drained, status);
         }));
  }

  ActorRef device_;
  Duty duty_;
};

}  // namespace

std::unique_ptr<Actor> make_stream_actor(uint64_t id, ActorRef device, const Services& services) {
  return std::make_unique<StreamActor>(id, std::move(device), services);
}

}  // namespace cuelight
