#include "cuelight/actors/run.h"

#include "cuelight/actors/guarded.h"

namespace cuelight {

StepId RunWork::awaited_by(StepId step) const {
  for (const StepId awaited : schedule().placement.tasks[step].waits) {
    if (!lease->events[schedule().wiring.notifies[awaited]]->load()) return awaited;
  }
  return kNoStep;
}

void write_terms(wire::Message::Submit::Builder out, const Terms& terms) {
  out.setTimeoutNanos(terms.timeout.count());
  out.setScheduleOnly(terms.schedule_only);
  out.setPriority(terms.priority);
  out.setOwnStream(terms.own_stream);
}

std::chrono::nanoseconds read_duration(uint64_t nanoseconds) {
  constexpr uint64_t kLongestDuration = uint64_t{1} << 61;  // 73 years, which no clock overflows on.
  return std::chrono::nanoseconds(std::min(nanoseconds, kLongestDuration));
}

Terms read_terms(wire::Message::Submit::Reader in) {
  return {read_duration(in.getTimeoutNanos()), in.getPriority(), in.getOwnStream(), in.getScheduleOnly()};
}

Frame notify_frame(RunId run, EventId event) {
  return make_frame(run, [&](auto out) { out.setNotify(index_of(event)); });
}

Frame launch_ended_frame(RunId run, LaunchId launch, const Status& status) {
  return make_frame(run, [&](auto out) {
    auto ended = out.initLaunchEnded();
    ended.setIndex(index_of(launch));
    write_status(ended, status);
  });
}

Status GrantedLaunch::execute(size_t begin, size_t end) const {
  return guarded([&] { return work_->on_device->execute(launch_, begin, end); });
}

}  // namespace cuelight
