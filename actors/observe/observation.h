#pragma once

#include <set>

#include "cuelight/actors/model/request.h"
#include "cuelight/actors/observe/node_reporter.h"

namespace cuelight {

// One run, as its subscribers see it. It is the device's observer, and collects what goes into the RunReport.
// The run's caller owns it.
class Observation final : public StepObserver {
 public:
  Observation(RunId run, RunSubscribers subscribers, const Graph& graph, const Request& request,
              std::stop_token cancel, const Services& services);
  ~Observation() override;

  // Before the run is submitted. `schedule` is null for a run that has stages, or is on workers.
  void begin(const SharedSchedule& schedule);
  // Once it is answered, or cannot begin.
  void end(const Result<Answer>& answer);

  // Around each pass through a stage, which is the request `id` to the model's actor.
  void begin_pass(RunId id, uint32_t number, StagePass pass, const SharedSchedule& schedule,
                  const Feeds& inputs);
  void end_pass();
  void node_ran(NodeId node, Iteration iteration, const StageValues& inputs,
                const Result<StageValues>& outputs);

  void step_begins(StepId step) override;
  void step_ended(StepId step, const StepMemory& memory, const Status& status) override;
  // From the device's actor.
  void launch_starts(LaunchId launch) {
    if (!pass_.stage) launch_order_.push_back(index_of(launch));
  }

  // For a run on workers, from the model's actor.
  const RunSubscribers& subscribers() const { return subscribers_; }
  // False if an earlier attempt has told that subscriber the same.
  bool is_first_report(size_t subscriber, const NodeReport& report);
  void begin_attempt();
  // Returns its place among the run's.
  size_t add_part(size_t subscriber, PartReport part) {
    parts_[subscriber].push_back(std::move(part));
    return parts_[subscriber].size() - 1;
  }

  // For how long some stream has been busy with subscribers, or waiting for them.
  std::chrono::nanoseconds time_on_subscribers() const;

 private:
  class Pause;
  template <class Work>
  void report(Work work);
  Status report_inputs();
  void watch_steps(const SharedSchedule& schedule);
  PartReport own_part(Instant end);
  Status fill_record(const Result<Answer>& answer, RunReport& report);

  RunId run_;
  RunSubscribers subscribers_;
  const Graph& graph_;
  Feeds inputs_;
  std::vector<bool> known_;
  std::shared_ptr<ShardRun> shard_;
  std::stop_token cancel_;
  const Services& services_;
  Instant begin_ = std::chrono::steady_clock::now();

  bool is_recorded_ = false;
  std::atomic<bool> has_met_non_finite_ = false;

  // Of the whole run, or of the present pass.
  StagePass pass_;
  RunId pass_id_{};
  uint32_t pass_stage_ = 0;
  Feeds pass_inputs_;
  Instant pass_begin_ = begin_;
  size_t passes_ = 0;
  SharedSchedule bound_;
  std::optional<NodeReporter> nodes_;
  Table<StepId, StepTime> timeline_;  // Empty if nobody wants it.
  std::vector<uint32_t> launch_order_;
  std::vector<std::vector<PartReport>> parts_;  // By subscriber.
  std::set<std::tuple<size_t, NodeId, NodeReport::Cause, std::vector<int64_t>>> reported_;

  mutable std::mutex pause_mutex_;
  int paused_streams_ = 0;
  Instant paused_since_;
  std::chrono::nanoseconds paused_for_{};
};

}  // namespace cuelight
