#include "cuelight/devices/step_run.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Status StepRun::wait_for_events(const Launch& launch, StepId step) {
  for (const StepId awaited : schedule_.placement.tasks[step].waits) {
    const EventFlag& fired = *events_[index_of(schedule_.wiring.notifies[awaited])];
    changed_.wait([&] { return fired.load() || stop_.load(); });
    if (!fired.load()) return stopped(launch, step, schedule_.describe_wait(step, awaited));
  }
  return {};
}

void StepRun::notify(const Launch& launch, StepId step) {
  const EventId event = schedule_.wiring.notifies[step];
  if (event == kNoEvent) return;
  events_[index_of(event)]->store(true);
  changed_.raise();
  if (step != launch.steps.back() && !schedule_.wiring.events[event].listeners.empty()) announce_(event);
}

Status StepRun::failed(StepId step, const std::string& why, const StepMemory& memory) const {
  Status status = invalid("{} on {}, stream {}, task {}: {}", schedule_.program.describe(step),
                          whole_.device_of(step), stream_of(step), schedule_.wiring.task_index[step], why);
  if (observer_) observer_->step_ended(step, memory, status);
  return status;
}

Failure StepRun::stopped_in(const Launch& launch, StepId step) const {
  return stopped(launch, step, schedule_.describe_task(step) + " was running");
}

Failure StepRun::stopped(const Launch& launch, StepId step, const std::string& doing) const {
  const std::string place =
      launch.steps.size() > 1 ? fmt::format(" in super kernel '{}'", printable(launch.name)) : "";
  return failure(ErrorKind::kCancelled, "stream {} held {}{} while {}", stream_of(step),
                 cores_text(launch.cores), place, doing);
}

}  // namespace cuelight
