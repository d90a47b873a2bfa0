#include "diagnosis/replay_runs.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>

#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {
namespace {

// Past either, a paced run waits for the oldest, and that counts towards its latency.
constexpr size_t kMostPacedRuns = 4096;
constexpr size_t kMostPacedBytes = size_t{1} << 30;

Result<std::vector<StateTensor>> recorded_states(const Runtime& runtime, const TracedModel& model,
                                                 const TracedRun& run) {
  std::vector<StateTensor> tensors;
  for (const TracedState& state : model.states) {
    const auto input = std::ranges::find(run.inputs, state.input, &NamedTensor::name);
    CUELIGHT_ASSIGN(StateTensor tensor,
                    runtime.make_state(state.input, input == run.inputs.end() ? nothing() : input->tensor));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// Leaves the run as the caller of a model with state tensors saw it.
void hide_states(const TracedModel& model, TracedRun& run) {
  std::erase_if(run.inputs, [&](const NamedTensor& input) {
    return std::ranges::count(model.states, input.name, &TracedState::input) > 0;
  });
  for (size_t index = run.output_hashes.size(); index-- > 0;) {
    if (std::ranges::count(model.states, index, &TracedState::output_index) > 0)
      run.output_hashes.erase(run.output_hashes.begin() + index);
  }
}

class RunReplayer {
 public:
  RunReplayer(const Runtime& runtime, const Model& model, const Trace& trace, Conversations conversations,
              const Work& work, const ReplayVisitor& visit, Latencies& latencies)
      : runtime_(runtime),
        model_(model),
        trace_(trace),
        conversations_(std::move(conversations)),
        work_(work),
        visit_(visit),
        latencies_(latencies) {}

  Status one_at_a_time(std::span<const size_t> runs) {
    for (size_t done = 0; const size_t index : runs) {
      CUELIGHT_TRY(work_.advance(done++, runs.size()));
      CUELIGHT_ASSIGN(const Prepared run, prepare(index));
      const Clock::time_point began = Clock::now();
      const ReplayedRun again = model_.replay(run.recorded, run.options);
      latencies_.most_in_flight = 1;
      tell(index, run.recorded, again, Clock::now() - began);
    }
    return {};
  }

  Status at_pace(std::span<const size_t> runs, double pace) {
    std::vector<std::pair<double, size_t>> starts;
    for (const size_t index : runs) {
      CUELIGHT_ASSIGN(const TracedRun run, trace_.run(index, Trace::Detail::kSummary));
      if (!run.start_seconds)
        return invalid("run {} has no pace to keep, as version {} did not record when runs began", index,
                       trace_.models()[run.model].version);
      starts.emplace_back(*run.start_seconds, index);
    }
    std::ranges::sort(starts);
    const Clock::time_point began = Clock::now();
    for (size_t done = 0; const auto& [start, index] : starts) {
      CUELIGHT_ASSIGN(Prepared run, prepare(index));
      constexpr double kLongestWait = 1e9;  // It fits the clock.
      const std::chrono::duration<double> wait(std::min((start - starts.front().first) / pace, kLongestWait));
      const Clock::time_point due = began + std::chrono::ceil<Clock::duration>(wait);
      while (!in_flight_.empty() && (in_flight_.size() == kMostPacedRuns || held_bytes_ > kMostPacedBytes ||
                                     in_flight_.front().pending.wait_for({})))
        finish_oldest();
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_until(lock, work_.cancel, due, [] { return false; });
      CUELIGHT_TRY(work_.advance(done++, runs.size()));
      submit(index, std::move(run), due);
    }
    while (!in_flight_.empty()) finish_oldest();
    return {};
  }

 private:
  struct Prepared {
    TracedRun recorded;
    RunOptions options;
  };
  struct InFlight {
    size_t index = 0;
    TracedRun recorded;
    size_t bytes = 0;
    Clock::time_point due;
    std::future<Clock::time_point> end;
    PendingRun pending;
  };

  Result<Prepared> prepare(size_t index) {
    CUELIGHT_ASSIGN(TracedRun recorded, trace_.run(index, Trace::Detail::kInputs));
    Prepared run{std::move(recorded), work_.run_options()};
    const TracedModel& traced = trace_.models()[run.recorded.model];
    if (traced.states.empty() ||
        std::ranges::count(model_.info().inputs, traced.states[0].input, &Port::name) > 0)
      return run;
    if (const auto open = open_.extract(index)) {
      run.options.states = open.mapped();
    } else {
      CUELIGHT_ASSIGN(auto tensors, recorded_states(runtime_, traced, run.recorded));
      run.options.states.emplace(std::move(tensors));
    }
    if (const std::optional<size_t> next = conversations_.next(index))
      open_.emplace(*next, *run.options.states);
    hide_states(traced, run.recorded);
    return run;
  }

  void submit(size_t index, Prepared run, Clock::time_point due) {
    size_t bytes = 0;
    for (const NamedTensor& input : run.recorded.inputs) bytes += input.tensor.bytes().size();
    held_bytes_ += bytes;
    latencies_.most_late =
        std::max(latencies_.most_late, std::chrono::duration<double>(Clock::now() - due).count());
    latencies_.most_in_flight = std::max(latencies_.most_in_flight, ++*running_);
    const auto end = std::make_shared<std::promise<Clock::time_point>>();
    std::future<Clock::time_point> ended = end->get_future();
    PendingRun pending =
        model_.submit(run.recorded.inputs, run.options, [end, running = running_](const Result<Outputs>&) {
          --*running;
          end->set_value(Clock::now());
        });
    in_flight_.push_back({index, std::move(run.recorded), bytes, due, std::move(ended), std::move(pending)});
  }

  void finish_oldest() {
    InFlight& run = in_flight_.front();
    tell(run.index, run.recorded, judge_replay(run.recorded, run.pending.get(), model_.info()),
         run.end.get() - run.due);
    held_bytes_ -= run.bytes;
    in_flight_.pop_front();
  }

  void tell(size_t index, const TracedRun& recorded, const ReplayedRun& again, Clock::duration latency) {
    latencies_.recorded.push_back(recorded.seconds);
    latencies_.replayed.push_back(std::chrono::duration<double>(latency).count());
    visit_(index, again);
  }

  const Runtime& runtime_;
  const Model& model_;
  const Trace& trace_;
  const Conversations conversations_;
  const Work& work_;
  const ReplayVisitor& visit_;
  Latencies& latencies_;
  std::map<size_t, StateSet> open_;  // By the run that goes on with them.
  std::deque<InFlight> in_flight_;
  size_t held_bytes_ = 0;
  std::shared_ptr<std::atomic<size_t>> running_ = std::make_shared<std::atomic<size_t>>();
};

}  // namespace

Result<Model> load_for_replay(const Runtime& runtime, const Trace& trace, size_t run, ModelOptions options,
                              bool keeps_states) {
  CUELIGHT_ASSIGN(const TracedRun summary, trace.run(run, Trace::Detail::kSummary));
  const TracedModel& model = trace.models()[summary.model];
  if (keeps_states && !model.states.empty()) {
    CUELIGHT_ASSIGN(const TracedRun first, trace.run(run, Trace::Detail::kInputs));
    CUELIGHT_ASSIGN(const auto tensors, recorded_states(runtime, model, first));
    for (size_t index = 0; index < tensors.size(); ++index)
      options.states.push_back({model.states[index].input, model.states[index].output, tensors[index]});
  }
  return runtime.load(trace, summary.model, options);
}

Status replay_runs(const Runtime& runtime, const Model& model, const Trace& trace,
                   std::span<const size_t> runs, double pace, const Work& work, const ReplayVisitor& visit,
                   Latencies& latencies) {
  if (!(pace >= 0)) return invalid("the pace is {}, but must be 0 or more", pace);
  CUELIGHT_ASSIGN(Conversations conversations, Conversations::find(trace, runs, work));
  RunReplayer replayer(runtime, model, trace, std::move(conversations), work, visit, latencies);
  return pace == 0 ? replayer.one_at_a_time(runs) : replayer.at_pace(runs, pace);
}

}  // namespace cuelight::diagnosis
