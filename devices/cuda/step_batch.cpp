#include "cuelight/devices/cuda/step_batch.h"

namespace cuelight::cuda {
namespace {

// What is queued cannot be called back, so this is about how late a deadline or a cancel is seen.
constexpr double kLongestUnawaitedNanoseconds = 20e6;
// Four runs in flight can pair their arenas and resources in this many ways.
constexpr size_t kMostRecordings = 16;
// So many failed captures are not by chance.
constexpr int kMostCaptures = 3;

}  // namespace

Status StepBatch::start(GpuQueue& queue, uintptr_t arena, uint64_t resources_id,
                        const std::function<Status()>& enqueue) const {
  if (steps.size() == 1) return enqueue();
  std::shared_ptr<Recording> recording;
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        recordings_, [&](const auto& it) { return it->arena == arena && it->resources_id == resources_id; });
    if (found != recordings_.end()) {
      recording = *found;
    } else {
      if (recordings_.size() == kMostRecordings) recordings_.erase(recordings_.begin());
      recordings_.push_back(std::make_shared<Recording>(Recording{arena, resources_id}));
    }
  }
  if (!recording) return enqueue();
  if (!recording->graph && recording->captures < kMostCaptures) {
    ++recording->captures;
    recording->graph = queue.capture(enqueue);
  }
  return recording->graph ? queue.replay(*recording->graph) : enqueue();
}

std::deque<StepBatch> cut_into_batches(const Schedule& schedule, LaunchId launch,
                                       const Table<StepId, BoundStep>& steps, const ChainFinder& chains) {
  const std::span<const StepId> ids = schedule.wiring.launches[launch].steps;
  std::deque<StepBatch> batches;
  double unawaited = 0;
  bool may_fault = false;
  for (size_t first = 0, index = 0; index < ids.size(); ++index) {
    const StepId id = ids[index];
    unawaited += schedule.program.steps[id].nanoseconds;
    may_fault |= steps[id].checks_indices;
    const bool notifies = schedule.wiring.notifies[id] != kNoEvent;
    // Another stream must not go on with what a bad index left, or the error might name its step.
    const bool is_awaited = unawaited > kLongestUnawaitedNanoseconds || (notifies && may_fault);
    const bool goes_on = index + 1 < ids.size() && !is_awaited && !notifies && !steps[id].on_cpu &&
                         !steps[ids[index + 1]].on_cpu &&
                         schedule.placement.tasks[ids[index + 1]].waits.empty();
    if (goes_on) continue;
    const std::span<const StepId> own = ids.subspan(first, index + 1 - first);
    batches.emplace_back(own, is_awaited, chains.find(own));
    first = index + 1;
    if (is_awaited) unawaited = 0;
    may_fault &= !is_awaited;
  }
  return batches;
}

}  // namespace cuelight::cuda
