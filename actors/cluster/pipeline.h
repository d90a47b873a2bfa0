#pragma once

#include "cuelight/actors/cluster/deployment.h"
#include "cuelight/actors/cluster/latency.h"
#include "cuelight/actors/cluster/remote_states.h"
#include "cuelight/actors/cluster/report_merger.h"
#include "cuelight/actors/link/backlog.h"
#include "cuelight/actors/model/run_queue.h"

namespace cuelight {

size_t input_bytes(const Request& request);

// Takes runs through one placed copy of a model. It sends each part the model's inputs that it reads, and
// collects the outputs; what goes from part to part does not come here. Its end unloads the parts.
class Pipeline {
 public:
  Pipeline(Placed placed, const Plan& plan, RunQueue& queue, const ActorRef& actor, std::string actor_name,
           const Services& services);

  const Partition& partition() const { return *partition_; }
  // Enough to keep each part busy while tensors are on their way to it.
  bool has_room() const {
    return attempts_.size() < kMaxRunsInFlight + 2 * (links_.size() - 1) && !backlog_.is_full();
  }
  double load() const { return static_cast<double>(attempts_.size()) / links_.front().offer.host.cores; }
  size_t runs_in_flight() const { return attempts_.size(); }
  // One whose worker has died before, which no other may join.
  bool has_lone_run() const { return !attempts_.empty() && is_last_run_alone_; }
  // When the oldest of them began.
  std::optional<Instant> busy_since() const;
  RunId last_run() const { return last_run_; }
  const Latency& latency() const { return latency_; }
  // A run has passed its deadline here, and no run or probe has ended well since.
  bool has_timed_out() const { return has_timed_out_; }

  void start(const RunQueue::Admitted& run);
  // A probe is a copy of a run, which is only timed. Its outputs are dropped, and it changes no state tensor.
  bool can_be_probed() const;
  void probe(const RunQueue::Admitted& run);
  // Ends a probe that has passed its deadline. Returns that of one which goes on.
  Instant check_probe();
  // What the run was doing, if it was here.
  std::optional<std::string> withdraw(RunId run, bool is_overdue);
  std::vector<RunId> withdraw_all(const std::string& why);
  // Sharded runs that found a worker's memory or streams in use. They take turns when they come again.
  std::vector<RunId> take_refused_runs() { return std::exchange(refused_runs_, {}); }
  std::vector<std::pair<RunId, Result<Answer>>> take_answers() { return std::exchange(answers_, {}); }
  // Each is a worker, and what its device leaves to the CPU.
  std::vector<std::pair<size_t, std::string>> take_cpu_notices() { return std::exchange(cpu_notices_, {}); }

  RemoteStates& remote_states() { return remote_states_; }
  // For one that is retiring or broken, whose end loses nothing once this is so. It fetches state tensors
  // meanwhile.
  bool wind_down();

  // It is to get no more runs.
  void retire() { is_retiring_ = true; }
  bool is_retiring() const { return is_retiring_ || is_broken_; }
  // Its runs will get no answers. The last of its losses is why.
  bool is_broken() const { return is_broken_; }
  // Whether it is retiring because its named model has been replaced or forgotten.
  bool take_name_change() { return std::exchange(has_name_changed_, false); }
  std::vector<Loss> take_losses() { return std::exchange(losses_, {}); }

  bool owns(const ActorRef& link) const { return find_link(links_, link) < links_.size(); }
  Status handle(const LinkMessage& incoming);
  void handle_link_loss(const ActorRef& link, const Error& why);

 private:
  // A part's `answered`.
  struct Reply {
    Frame frame;
    Status status;
    std::optional<ScheduleInfo> schedule;
  };

  // A run, for as long as it is on this pipeline.
  struct Attempt {
    RunId run{};  // None for a probe.
    bool schedule_only = false;
    bool takes_turn = false;
    std::vector<std::optional<Tensor>> outputs;
    std::vector<std::optional<Reply>> replies;  // By part. They count in that order, however they come.
    size_t turn = 0;                            // The first part whose reply has not counted.
    Status status;                              // Of those that have.
    std::unique_ptr<ReportMerger::Run> observed;
    std::vector<std::shared_ptr<RemoteValue>> new_states;
    size_t input_bytes = 0;
    std::chrono::nanoseconds timeout{};
    Instant began;
    Latency::Seconds own_time{};  // Its share of the time since, with those that were here meanwhile.

    bool is_probe() const { return run == RunId{}; }
  };
  using Attempts = std::map<uint64_t, Attempt>;

  Attempts::iterator add_attempt(RunId id, const RunQueue::Admitted& run);
  void send_submits(const Attempts::value_type& entry, const Request& request, const RunSettings& settings,
                    std::chrono::nanoseconds time_used);
  // Before the attempts change, or an own_time is read.
  void share_out_time();
  void note_success(Attempt& attempt);
  void note_timeout(Attempt& attempt);
  void drop_probe();
  Status handle_reply(size_t part, const LinkMessage& incoming);
  Result<Answer> assemble(Attempt& attempt) const;
  // Unless all parts have replied, it is cancelled on all: one that has may still be sending to the next.
  void end(Attempts::iterator attempt);
  void note_break(Loss loss);

  std::shared_ptr<const Partition> partition_;
  std::vector<PartLink> links_;
  std::shared_ptr<const Graph> graph_;
  std::string actor_name_;
  RunQueue& queue_;
  MessageLog& messages_;
  std::vector<std::vector<Crossing>> feeds_;  // By part: those from the model's inputs.
  ReportMerger merger_;
  RemoteStates remote_states_;

  Attempts attempts_;
  uint64_t last_attempt_ = 0;
  RunId last_run_{};
  Backlog backlog_;
  Latency latency_;
  Instant shared_out_until_;
  Instant next_probe_;
  Instant takes_turns_until_;
  std::vector<RunId> refused_runs_;
  bool has_timed_out_ = false;
  bool is_last_run_alone_ = false;
  std::vector<std::pair<RunId, Result<Answer>>> answers_;
  std::vector<std::pair<size_t, std::string>> cpu_notices_;
  std::vector<Loss> losses_;
  bool has_name_changed_ = false;
  bool is_retiring_ = false;
  bool is_broken_ = false;
};

}  // namespace cuelight
