#pragma once

#include "diagnosis/work.h"

namespace cuelight::diagnosis {

// The model of that run. With `keeps_states`, it has the state tensors that were recorded with it. Otherwise
// each run is fed their recorded values.
Result<Model> load_for_replay(const Runtime& runtime, const Trace& trace, size_t run, ModelOptions options,
                              bool keeps_states);

struct Latencies {
  std::vector<double> recorded;  // In seconds.
  std::vector<double> replayed;  // Under a pace, from when each was due.
  size_t most_in_flight = 0;
  double most_late = 0;  // By which the replay itself began a run after it was due.
};

// Gets a run's place in the trace, on the caller's thread, in the order that the runs began.
using ReplayVisitor = std::function<void(size_t run, const ReplayedRun&)>;

// With a pace of 0 the runs go one at a time. Otherwise each starts at its recorded time over the pace,
// whether or not others have ended. They all belong to one of the trace's models.
Status replay_runs(const Runtime& runtime, const Model& model, const Trace& trace,
                   std::span<const size_t> runs, double pace, const Work& work, const ReplayVisitor& visit,
                   Latencies& latencies);

}  // namespace cuelight::diagnosis
