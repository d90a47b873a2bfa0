#pragma once

#include <span>

#include "cuelight/runtime/plan/schedule.h"

namespace cuelight {

// Vector clocks: for each step, how many steps of each stream are sure to have ended when it has.
// They follow from streams and events alone, so they hold however the steps are grouped into launches.
class Clocks {
 public:
  explicit Clocks(uint32_t stream_count) : streams_(stream_count) {}
  // Its waits are for earlier steps, and its streams in range.
  explicit Clocks(const Placement& placement) : Clocks(placement.stream_count) {
    for (const Task& task : placement.tasks) {
      append(task.stream);
      for (const StepId awaited : task.waits) wait_for(awaited);
    }
  }

  // Puts the program's next step on a stream.
  void append(StreamId stream) {
    const StepId step = stream_of_.add(stream);
    counts_.resize(counts_.size() + streams_.size());
    if (!streams_[stream].empty()) wait_for(streams_[stream].back());
    streams_[stream].push_back(step);
    ++counts_[counts_.size() - streams_.size() + index_of(stream)];
  }

  // Makes the last step wait for an earlier one.
  void wait_for(StepId awaited) {
    const std::span<uint32_t> own = std::span(counts_).last(streams_.size());
    std::ranges::transform(own, of(awaited), own.begin(),
                           [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }

  // Whether `earlier` has always ended before `later` begins.
  bool precedes(StepId earlier, StepId later) const {
    const uint32_t stream = index_of(stream_of_[earlier]);
    return earlier != later && of(later)[stream] >= of(earlier)[stream];
  }

  // Whether a step of another stream can run at the same time.
  bool has_concurrent_step(StepId step) const {
    for (const StreamId other : streams_.ids()) {
      const uint32_t ended = of(step)[index_of(other)];
      if (ended < streams_[other].size() && !precedes(step, streams_[other][ended])) return true;
    }
    return false;
  }

 private:
  std::span<const uint32_t> of(StepId step) const {
    return std::span(counts_).subspan(index_of(step) * streams_.size(), streams_.size());
  }

  Table<StreamId, std::vector<StepId>> streams_;
  Table<StepId, StreamId> stream_of_;
  std::vector<uint32_t> counts_;
};

// For each buffer of the arena, the last step of each stream that reads or writes it, in order.
inline Table<BufferId, std::vector<StepId>> last_uses(const Program& program, const Placement& placement) {
  Table<BufferId, std::vector<StepId>> uses(program.buffers.size());
  for (const StepId step : program.steps.ids()) {
    const auto note = [&](BufferId buffer) {
      if (program.buffers[buffer].home != Buffer::Home::kArena) return;
      std::erase_if(uses[buffer],
                    [&](StepId use) { return placement.tasks[use].stream == placement.tasks[step].stream; });
      uses[buffer].push_back(step);
    };
    program.for_each_read(step, note);
    program.for_each_buffer(program.steps[step].outputs, note);
  }
  return uses;
}

}  // namespace cuelight
