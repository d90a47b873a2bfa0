#pragma once

#include "cuelight/actors/cluster/keeper.h"
#include "cuelight/actors/cluster/placing.h"
#include "cuelight/actors/cluster/relay.h"
#include "cuelight/actors/run_queue.h"

namespace cuelight {

// Takes runs through one placed copy of a model. It sends each part the model's inputs that it reads, and
// collects the outputs; what goes from part to part does not come here. Its end unloads the parts.
class Pipeline {
 public:
  Pipeline(Placed placed, const Plan& plan, RunQueue& queue, const ActorRef& actor, std::string actor_name,
           const Services& services);

  const Partition& partition() const { return *partition_; }
  // Enough to keep each part busy while tensors are on their way to it.
  bool has_room() const { return attempts_.size() < kMaxRunsInFlight + 2 * (stations_.size() - 1); }
  double load() const { return static_cast<double>(attempts_.size()) / stations_.front().offer.host.cores; }

  void start(const RunQueue::Admitted& run);
  // What the run was doing, if it was here.
  std::optional<std::string> withdraw(RunId run);
  std::vector<RunId> withdraw_all(const std::string& why);
  std::vector<std::pair<RunId, Result<Answer>>> take_answers() { return std::exchange(answers_, {}); }
  // Each is a worker, and what its device leaves to the CPU.
  std::vector<std::pair<size_t, std::string>> take_cpu_notices() { return std::exchange(cpu_notices_, {}); }

  Keeper& keeper() { return keeper_; }
  // For one that is retiring or broken, whose end loses nothing once this is so. It fetches state tensors
  // meanwhile.
  bool wind_down();

  // It is to get no more runs.
  void retire() { is_retiring_ = true; }
  bool is_retiring() const { return is_retiring_ || is_broken_; }
  // Its runs will get no answers. The last of its losses is why.
  bool is_broken() const { return is_broken_; }
  std::vector<Loss> take_losses() { return std::exchange(losses_, {}); }

  bool owns(const ActorRef& link) const { return find_station(stations_, link) < stations_.size(); }
  Status take(const Letter& letter);
  void lose(const ActorRef& link, const Error& why);

 private:
  // A part's `answered`.
  struct Reply {
    Frame frame;
    Status status;
    std::optional<ScheduleInfo> schedule;
  };

  // A run, for as long as it is on this pipeline.
  struct Attempt {
    RunId run{};
    bool schedule_only = false;
    std::vector<std::optional<Tensor>> outputs;
    std::vector<std::optional<Reply>> replies;  // By part. They count in that order, however they come.
    size_t turn = 0;                            // The first part whose reply has not counted.
    std::unique_ptr<Relay::Run> observed;
    std::vector<std::shared_ptr<Kept>> kept;
  };
  using Attempts = std::map<uint64_t, Attempt>;

  Status take_reply(size_t part, const Letter& letter);
  Result<Answer> assemble(Attempt& attempt) const;
  // Cancels it on the parts that have not replied.
  void end(Attempts::iterator attempt);
  void note_break(Loss loss);

  std::shared_ptr<const Partition> partition_;
  std::vector<Station> stations_;
  std::shared_ptr<const Graph> graph_;
  std::string actor_name_;
  RunQueue& queue_;
  MessageLog& messages_;
  std::vector<std::vector<Crossing>> feeds_;  // By part: those from the model's inputs.
  Relay relay_;
  Keeper keeper_;

  Attempts attempts_;
  uint64_t last_attempt_ = 0;
  std::vector<std::pair<RunId, Result<Answer>>> answers_;
  std::vector<std::pair<size_t, std::string>> cpu_notices_;
  std::vector<Loss> losses_;
  bool is_retiring_ = false;
  bool is_broken_ = false;
};

}  // namespace cuelight
