#pragma once

#include <set>

#include "cuelight/actors/link/backlog.h"
#include "cuelight/actors/worker/link_channel.h"
#include "cuelight/actors/worker/worker_context.h"

namespace cuelight {

// Where a part's outputs go.
struct Routes {
  struct Wire {
    uint32_t output = 0;
    uint32_t port = 0;
  };
  struct Route {
    uint32_t part = 0;
    std::vector<Wire> wires;
    Link link;
    bool is_accepted = false;
  };

  uint32_t own_part = 0;
  uint32_t awaited = 0;  // How many parts notify this one.
  std::vector<Route> to_parts;
  std::vector<Wire> to_client;
};

// The runs of a part that is loaded. Each waits for its submit and for the parts before it, goes through the
// model's actor like any other, and is passed on.
class PartRuns {
 public:
  PartRuns(WorkerContext& premises, std::shared_ptr<Model::State> model, const Link& client,
           uint64_t client_token, const Routes& routes);

  const Model::State& model() const { return *model_; }
  // From the client.
  Status take(const LinkMessage& letter);
  Status take_notify(const LinkMessage& letter);
  // `fetchKept` or `forgetKept`, also after cancel_all().
  Status take_about_kept(const LinkMessage& letter);
  struct Begun {
    size_t runs = 0;
    std::optional<Instant> next_due;  // For one that waits for watchers.
  };
  // After each message. Unless all watchers have subscribed, the part's first runs wait a little for them.
  Begun begin_ready_runs(bool is_watched);
  // The client is silent, and its runs must not keep their cores until it is back.
  void stop_waiting_for_subscribers() const;
  bool has_observed_runs() const;
  void keep_deadlines() const;
  // No more runs begin. Those in hand are still answered.
  void hold() { is_held_ = true; }
  // Nothing is sent afterwards. This must last until in_hand() is 0.
  void cancel_all();
  // After that. True once the part has no runs, and has given its memory back.
  bool unload();

  size_t waiting() const { return waiting_.size(); }
  size_t in_hand() const { return in_hand_.size(); }
  uint64_t ended() const { return ended_; }

 private:
  struct Waiting {
    std::shared_ptr<Request> request = std::make_shared<Request>();
    std::vector<bool> lacks_data;
    std::optional<Error> refusal;      // Some of its tensors found no room.
    std::optional<RunSettings> terms;  // Once it is submitted.
    uint32_t notifies = 0;
    std::optional<Instant> ready_since;  // Once it has all its tensors.
    std::vector<std::pair<std::shared_ptr<LinkChannel>, uint64_t>> listeners;
    std::vector<Frame> received;
    std::map<uint32_t, uint64_t> keeps;  // The id for each of the model's outputs that stays here.
    std::vector<uint64_t> reuses;        // The ids of the kept values that it reads.
  };
  struct InHand {
    std::stop_source cancel;
    std::shared_ptr<StreamPool::State> stream;
    bool schedule_only = false;
    bool is_observed = false;  // By its client.
    std::unique_ptr<WatchBudget::Limit> watch_limit;
    std::map<uint32_t, uint64_t> keeps;
    std::vector<uint64_t> reuses;
    Instant used_since;  // As if all the time that earlier parts took had passed here.
  };

  Status take_submit(uint64_t attempt, const LinkMessage& letter);
  void take_cancel(uint64_t attempt);
  void withdraw(uint64_t attempt) const;
  Status take_tensors(uint64_t attempt, const LinkMessage& letter);
  Status check_inputs(const Waiting& run) const;
  std::vector<bool> kept_and_unsent(const InHand& run) const;  // Beside the part's outputs.
  void begin(uint64_t attempt, Waiting run);
  void end(uint64_t attempt, Result<Answer> answer);
  Status take_passages(Waiting& run, const LinkMessage& letter);
  using Claims = std::vector<DeviceMemory::Claim>;  // Beside the outputs, and null unless one stays.
  Result<Claims> find_room(const InHand& run, Answer& answer) const;
  DeviceMemory::Claim take_over_claim(std::vector<uint64_t>& replaced, size_t bytes) const;
  void pass_on(uint64_t attempt, const InHand& run, const Answer& answer);
  void answer_with_error(uint64_t attempt, const Error& error) const;

  WorkerContext& premises_;
  std::shared_ptr<Model::State> model_;
  const Link& client_;
  uint64_t client_token_;
  const Routes& routes_;
  std::vector<bool> shape_inputs_;
  LinkSubscriptions subscriptions_;
  std::map<uint64_t, Waiting> waiting_;
  std::map<uint64_t, InHand> in_hand_;
  std::map<uint64_t, Tensor> kept_;
  std::map<uint64_t, DeviceMemory::Claim> kept_claims_;
  Backlog backlog_;
  std::optional<Instant> awaits_watchers_until_;
  uint64_t last_submitted_ = 0;         // Every attempt up to this one has been submitted, or never will be.
  std::set<uint64_t> cancelled_early_;  // Later ones, whose submits have been withdrawn.
  uint64_t ended_ = 0;
  bool is_held_ = false;
  bool is_unloaded_ = false;
};

}  // namespace cuelight
