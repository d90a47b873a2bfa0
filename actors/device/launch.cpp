#include "cuelight/actors/device/launch.h"

#include "cuelight/actors/system/guarded.h"

namespace cuelight {

StepId RunWork::awaited_by(StepId step) const {
  for (const StepId awaited : schedule().placement.tasks[step].waits) {
    if (!lease->events[schedule().wiring.notifies[awaited]]->load()) return awaited;
  }
  return kNoStep;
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
