#include "cuelight/runtime/compiler/scheduling/streams.h"

#include <deque>

namespace cuelight {
namespace {

// The estimates are rough, and one stream has the best use of the caches.
constexpr double kLeastGain = 1.15;

// How far a stream may run ahead of the streams that read its tensors. Each byte of that is arena.
constexpr size_t kMostBytesAhead = size_t{8} << 20;

using Predecessors = Table<StepId, std::vector<StepId>>;

// Each branch to its end before the next, so that a branch finds out how busy the streams are as a whole.
std::vector<StepId> depth_first_order(const Predecessors& predecessors) {
  Table<StepId, std::vector<StepId>> successors(predecessors.size());
  Table<StepId, size_t> missing(predecessors.size());
  std::vector<StepId> ready;
  for (size_t index = predecessors.size(); index-- > 0;) {
    const auto step = static_cast<StepId>(index);
    missing[step] = predecessors[step].size();
    if (missing[step] == 0) ready.push_back(step);
    for (const StepId predecessor : predecessors[step]) successors[predecessor].push_back(step);
  }
  std::vector<StepId> order;
  order.reserve(predecessors.size());
  while (!ready.empty()) {
    order.push_back(ready.back());
    ready.pop_back();
    for (const StepId successor : successors[order.back()]) {
      if (--missing[successor] == 0) ready.push_back(successor);
    }
  }
  return order;
}

// A run as the cost model sees it, to which steps are added after their predecessors.
class Timeline {
 public:
  // With 0 cores, no step ever waits for any.
  Timeline(const Program& program, const Predecessors& predecessors, const Placement& placement,
           uint32_t streams, int cores, double event_cost)
      : program_(program),
        predecessors_(predecessors),
        tasks_(placement.tasks),
        event_cost_(event_cost),
        ends_(tasks_.size()),
        stream_free_(streams, event_cost),
        core_free_(cores) {
    stream_free_.front() = 0;  // The caller's thread is at hand for it.
  }

  double start_on(StepId step, StreamId stream) const {
    double start = stream_free_[stream];
    if (!core_free_.empty()) start = std::max(start, core_free_[tasks_[step].cores - 1]);
    for (const StepId predecessor : predecessors_[step]) {
      start = std::max(start, ends_[predecessor] + (tasks_[predecessor].stream == stream ? 0 : event_cost_));
    }
    return start;
  }

  // The lowest of its predecessors' streams, so that joins return to the caller's thread, unless another
  // starts it earlier by more than an event costs.
  StreamId best_stream(StepId step) const {
    std::vector<StreamId> near;
    for (const StepId predecessor : predecessors_[step]) near.push_back(tasks_[predecessor].stream);
    std::ranges::sort(near);
    near.erase(std::unique(near.begin(), near.end()), near.end());

    StreamId best = near.empty() ? StreamId{} : near.front();
    double to_beat = start_on(step, best) - event_cost_;
    const auto consider = [&](StreamId stream) {
      if (stream_free_[stream] >= to_beat) return;
      if (const double start = start_on(step, stream); start < to_beat)
        std::tie(best, to_beat) = std::pair(stream, start);
    };
    std::ranges::for_each(near, consider);
    for (const StreamId stream : stream_free_.ids()) consider(stream);
    return best;
  }

  // On the stream that its task names.
  void add(StepId step) {
    const Task& task = tasks_[step];
    const double start = start_on(step, task.stream);
    const double end = start + program_.steps[step].nanoseconds / task.cores;
    stream_free_[task.stream] = ends_[step] = end;
    end_ = std::max(end_, end);
    if (core_free_.empty()) return;
    // It takes the cores that came free last, which leaves the others' idle time to later steps.
    const auto busy = std::ranges::upper_bound(core_free_, start);
    std::fill(busy - task.cores, busy, end);
    std::rotate(busy - task.cores, busy, std::upper_bound(busy, core_free_.end(), end));
  }

  double end() const { return end_; }

 private:
  const Program& program_;
  const Predecessors& predecessors_;
  const Table<StepId, Task>& tasks_;
  double event_cost_;
  Table<StepId, double> ends_;
  Table<StreamId, double> stream_free_;
  std::vector<double> core_free_;  // Ascending.
  double end_ = 0;
};

// A stream's tensors that others have read, as far as it does not know that. It cannot reuse their bytes.
class Backlog {
 public:
  void add(StepId reader, size_t bytes) {
    reads_.emplace_back(reader, bytes);
    bytes_ += bytes;
  }

  // Adds the readers that `step` must wait for to keep the backlog small. Half goes at a time, so that
  // such waits are few.
  void bound(const Clocks& clocks, StepId step, std::vector<StepId>& awaited) {
    while (!reads_.empty() && clocks.precedes(reads_.front().first, step)) pop();
    if (bytes_ <= kMostBytesAhead) return;
    while (bytes_ > kMostBytesAhead / 2 && reads_.size() > 1) awaited.push_back(pop());
  }

 private:
  StepId pop() {
    const auto [reader, bytes] = reads_.front();
    reads_.pop_front();
    bytes_ -= bytes;
    return reader;
  }

  std::deque<std::pair<StepId, size_t>> reads_;
  size_t bytes_ = 0;
};

}  // namespace

void assign_streams(const Program& program, const Target& target, uint32_t limit, bool regardless,
                    Placement& placement) {
  const auto use_one_stream = [&] {
    placement.stream_count = 1;
    for (Task& task : placement.tasks) task.stream = {};
  };
  use_one_stream();
  if (limit == 1) return;

  Predecessors predecessors;
  predecessors.reserve(program.steps.size());
  for (const StepId step : program.steps.ids()) predecessors.add(program.predecessors(step));
  Timeline trial(program, predecessors, placement, limit, regardless ? 0 : target.cores,
                 regardless ? 0 : target.nanoseconds_per_event);
  for (const StepId step : depth_first_order(predecessors)) {
    const StreamId stream = trial.best_stream(step);
    placement.tasks[step].stream = stream;
    placement.stream_count = std::max(placement.stream_count, index_of(stream) + 1);
    trial.add(step);
  }
  if (regardless || placement.stream_count == 1) return;

  // Streams run their steps in the program's order, which need not be the trial's.
  Timeline spread(program, predecessors, placement, limit, target.cores, target.nanoseconds_per_event);
  double serial = 0;
  for (const StepId step : program.steps.ids()) {
    spread.add(step);
    serial += program.steps[step].nanoseconds / placement.tasks[step].cores;
  }
  // Besides the delays that the timeline has, each further stream must be leased, started and drained.
  if ((spread.end() + (placement.stream_count - 1) * target.nanoseconds_per_event) * kLeastGain > serial)
    use_one_stream();
}

Clocks add_events(const Program& program, Placement& placement) {
  Clocks clocks(placement.stream_count);
  Table<StreamId, Backlog> backlogs(placement.stream_count);
  for (const StepId step : program.steps.ids()) {
    Task& task = placement.tasks[step];
    task.waits.clear();
    clocks.append(task.stream);
    std::vector<StepId> awaited = program.predecessors(step);
    backlogs[task.stream].bound(clocks, step, awaited);
    // Latest first, because only a later step can imply an earlier one.
    std::ranges::sort(awaited, std::greater());
    for (const StepId earlier : awaited) {
      if (clocks.precedes(earlier, step)) continue;
      task.waits.push_back(earlier);
      clocks.wait_for(earlier);
    }
    program.for_each_read(step, [&](BufferId id) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.home != Buffer::Home::kArena || placement.tasks[buffer.writer].stream == task.stream) return;
      backlogs[placement.tasks[buffer.writer].stream].add(step, buffer.bytes);
    });
  }
  return clocks;
}

}  // namespace cuelight
