#include "cuelight/runtime/plan/schedule.h"

#include <numeric>
#include <unordered_map>

namespace cuelight {
namespace {

template <class T>
void add_once(std::vector<T>& items, T item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

// A piece is named after the steps on either side of it.
void name_launches(const Placement& placement, Wiring& wiring) {
  std::unordered_map<std::string_view, size_t> pieces;
  for (const LaunchOrigin& origin : placement.origins) ++pieces[origin.scope];
  for (const LaunchId id : wiring.launches.ids()) {
    const std::string& scope = placement.origins[id].scope;
    Launch& launch = wiring.launches[id];
    launch.name = scope.empty() || pieces[scope] == 1
                      ? scope
                      : fmt::format("{}_split_{}_{}", scope, int64_t{index_of(launch.steps.front())} - 1,
                                    index_of(launch.steps.back()) + 1);
  }
}

// Of the launches that begin on one stream, only one runs at a time.
int most_cores_held(const Placement& placement, const Wiring& wiring) {
  Table<StreamId, int> widest(placement.stream_count);
  for (const Launch& launch : wiring.launches)
    widest[launch.streams[0]] = std::max(widest[launch.streams[0]], launch.cores);
  return std::min(std::reduce(widest.begin(), widest.end()), placement.device_cores);
}

}  // namespace

Wiring wire_up(const Placement& placement) {
  Wiring wiring;
  wiring.notifies.resize(placement.tasks.size(), kNoEvent);
  wiring.launches.resize(placement.origins.size());
  wiring.streams.resize(placement.stream_count);
  Table<StreamId, uint32_t> lengths(placement.stream_count);
  bool can_hold_cores_idle = false;
  for (const StepId step : placement.tasks.ids()) {
    const Task& task = placement.tasks[step];
    Launch& launch = wiring.launches[task.launch];
    for (const StepId awaited : task.waits) {
      EventId& event = wiring.notifies[awaited];
      if (event == kNoEvent) event = wiring.events.add({awaited});
      if (launch.steps.empty()) {
        add_once(wiring.events[event].listeners, task.stream);
      } else {
        can_hold_cores_idle |= placement.tasks[awaited].launch != task.launch;
      }
    }
    wiring.task_index.add(lengths[task.stream]++);
    launch.steps.push_back(step);
    launch.cores = std::max(launch.cores, task.cores);
    add_once(launch.streams, task.stream);
    std::vector<LaunchId>& stream = wiring.streams[task.stream];
    if (stream.empty() || stream.back() != task.launch) stream.push_back(task.launch);
  }
  name_launches(placement, wiring);
  if (can_hold_cores_idle) wiring.reserved_cores = most_cores_held(placement, wiring);
  return wiring;
}

size_t count_events(const Placement& placement) {
  std::vector<StepId> awaited;
  for (const Task& task : placement.tasks)
    awaited.insert(awaited.end(), task.waits.begin(), task.waits.end());
  std::ranges::sort(awaited);
  return std::unique(awaited.begin(), awaited.end()) - awaited.begin();
}

std::string Schedule::describe_task(StepId step) const {
  return fmt::format("task {}, {},", wiring.task_index[step], program.describe(step));
}

std::string Schedule::describe_wait(StepId waiter, StepId awaited) const {
  return fmt::format("{} waited for event {} from {} on stream {}", describe_task(waiter),
                     index_of(wiring.notifies[awaited]), describe_task(awaited),
                     index_of(placement.tasks[awaited].stream));
}

std::string cores_text(int cores) { return fmt::format("{} core{}", cores, cores == 1 ? "" : "s"); }

}  // namespace cuelight
