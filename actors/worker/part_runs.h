#pragma once

#include <set>

#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/link/backlog.h"
#include "cuelight/actors/worker/link_channel.h"
#include "cuelight/actors/worker/shard_peers.h"
#include "cuelight/actors/worker/worker_context.h"

namespace cuelight {

// Where a part's outputs go.
struct Routes {
  struct Edge {
    uint32_t output = 0;
    uint32_t port = 0;
  };
  struct Route {
    uint32_t part = 0;
    std::vector<Edge> edges;
    Link link;
    bool is_accepted = false;
    // Between shards.
    std::string address;
    std::unique_ptr<RingRequest> ring_request;
    std::shared_ptr<SharedRing> ring;
  };

  bool is_connection = false;  // Its client may have connected to an earlier model of the same name.
  uint32_t own_part = 0;
  uint32_t awaited = 0;  // How many parts notify this one.
  std::vector<Route> to_parts;
  std::vector<Edge> to_client;
};

// The runs of a part that is loaded. Each waits for its submit and for the parts before it, goes through the
// model's actor like any other, and is passed on.
class PartRuns {
 public:
  // `graph` is the model's, or its interface's. Other clients may have runs of the same model.
  PartRuns(WorkerContext& context, std::shared_ptr<Model::State> model, std::shared_ptr<const Graph> graph,
           const Link& client, uint64_t client_token, const Routes& routes,
           std::shared_ptr<ShardPeers> peers);

  const std::shared_ptr<Model::State>& model() const { return model_; }
  // From the client.
  Status handle(const LinkMessage& incoming);
  Status handle_from_part(uint32_t sender, const LinkMessage& incoming);
  // `fetchState` or `forgetState`, also after cancel_all().
  Status handle_state_message(const LinkMessage& incoming);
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
  // No more runs begin. Active ones are still answered.
  void hold() { is_held_ = true; }
  // Nothing is sent afterwards. This must last until active() is 0.
  void cancel_all();
  // After that. True once the part has no runs, and has given its memory back.
  bool unload();

  size_t waiting() const { return waiting_.size(); }
  size_t active() const { return active_.size(); }
  // Without the requests for a schedule, which ended() does not count either.
  size_t in_hand() const {
    return std::ranges::count_if(active_, [](const auto& entry) { return !entry.second.schedule_only; });
  }
  uint64_t ended() const { return ended_; }

 private:
  struct WaitingRun {
    std::shared_ptr<Request> request = std::make_shared<Request>();
    std::vector<bool> lacks_data;
    std::optional<Error> refusal;         // Some of its tensors found no room.
    std::optional<RunSettings> settings;  // Once it is submitted.
    uint32_t notifies = 0;
    std::optional<Instant> ready_since;  // Once it has all its tensors.
    std::vector<std::pair<std::shared_ptr<LinkChannel>, uint64_t>> subscribers;
    std::vector<Frame> received;
    std::map<uint32_t, uint64_t> keeps;  // The id for each of the model's outputs that stays here.
    std::vector<uint64_t> reuses;        // The ids of the remote values that it reads.
    bool is_announced = false;           // To the first shard.
    bool gathers_each_step = false;
  };
  struct ActiveRun {
    CallCounter::Guard guard;  // The program that has published a model may unload it.
    std::stop_source cancel;
    std::unique_ptr<std::stop_callback<std::function<void()>>> on_unload;
    bool is_withdrawn = false;  // Its client wants no answer.
    std::shared_ptr<StreamPool::State> stream;
    bool schedule_only = false;
    bool is_observed = false;  // By its client.
    std::unique_ptr<WatchBudget::Limit> watch_limit;
    std::map<uint32_t, uint64_t> keeps;
    std::vector<uint64_t> reuses;
    Instant used_since;  // As if all the time that earlier parts took had passed here.
    std::unique_ptr<OrderTicket> shard_turn;

    void withdraw() {
      is_withdrawn = true;
      cancel.request_stop();
    }
  };

  Status handle_submit(uint64_t attempt, const LinkMessage& incoming);
  void handle_cancel(uint64_t attempt);
  Status add_inputs(uint64_t attempt, const LinkMessage& incoming);
  Status check_inputs(const WaitingRun& run) const;
  std::vector<bool> outputs_that_stay(const ActiveRun& run) const;  // Beside the part's outputs.
  bool has_heard_from_shards(uint64_t attempt, WaitingRun& run);
  void begin(uint64_t attempt, WaitingRun run);
  void start_shard(uint64_t attempt, WaitingRun run);
  void start(uint64_t attempt, WaitingRun run);
  void end(uint64_t attempt, Result<Answer> answer);
  Status admit_transfers(WaitingRun& run, const LinkMessage& incoming);
  using Claims = std::vector<DeviceMemory::Claim>;  // Beside the outputs, and null unless one stays.
  Result<Claims> find_room(const ActiveRun& run, Answer& answer);
  Result<DeviceMemory::Claim> claim_state(const Tensor& value) const;
  DeviceMemory::Claim take_over_claim(std::vector<uint64_t>& replaced, const Tensor& value);
  Status settle_lent_claims();
  void pass_on(uint64_t attempt, const ActiveRun& run, const Answer& answer);
  void answer_with_error(uint64_t attempt, const Error& error) const;

  WorkerContext& context_;
  std::shared_ptr<Model::State> model_;
  std::shared_ptr<const Graph> graph_;
  const Link& client_;
  uint64_t client_token_;
  const Routes& routes_;
  std::shared_ptr<ShardPeers> peers_;  // Null unless it is a shard.
  std::vector<bool> shape_inputs_;
  LinkSubscriptions subscriptions_;
  std::map<uint64_t, WaitingRun> waiting_;
  std::map<uint64_t, ActiveRun> active_;
  std::map<uint64_t, Tensor> states_;
  std::map<uint64_t, DeviceMemory::Claim> state_claims_;
  // Those that a value in another block has taken over.
  std::map<const DeviceMemory::Share*, std::weak_ptr<DeviceMemory::Share>> lent_claims_;
  Backlog backlog_;
  std::optional<Instant> awaits_watchers_until_;
  uint64_t last_submitted_ = 0;         // Every attempt up to this one has been submitted, or never will be.
  std::set<uint64_t> cancelled_early_;  // Later ones, whose submits have been withdrawn.
  uint64_t ended_ = 0;
  bool is_held_ = false;
  bool is_unloaded_ = false;
};

}  // namespace cuelight
