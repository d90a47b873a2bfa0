#pragma once

#include "cuelight/actors/worker/named_models.h"
#include "cuelight/actors/worker/part_receiver.h"
#include "cuelight/actors/worker/part_runs.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

// A part on a worker, from its client's `hello` until that link has ended and its last run with it. One that
// is kept under a name lasts as long as its NamedModel. A *connection* has no model of its own, and runs a
// named one.
class HostedPart {
 public:
  enum class Phase : uint8_t {
    kOffered,
    kStaging,
    kStaged,
    kAwaitingRoom,  // For the parts that it replaces to go.
    kServing,
    kFailed,  // Its client has been told.
    kClosed,
    kGone,
  };

  HostedPart(WorkerContext& context, uint64_t part_id, uint64_t token, Link client,
             std::string client_address);

  Phase phase() const { return phase_; }
  uint64_t token() const { return token_; }
  const Link& client() const { return client_; }
  // Null unless it is loaded.
  const PartRuns* runs() const { return runs_ ? &*runs_ : nullptr; }
  PartRuns* runs() { return runs_ ? &*runs_ : nullptr; }
  // Only to tell it from others by. Null unless it is loaded.
  const DeviceMemory::Share* share() const { return share_; }
  // Empty until its client has said what it is.
  std::optional<HostedModel> summary() const;

  // Whether it is that model of that client, and takes runs.
  bool serves(uint64_t client, uint64_t model) const {
    return phase_ == Phase::kServing && !connected_ && client_token_ == client && model_token_ == model &&
           summary_.parts == 1;
  }
  Result<std::shared_ptr<const NamedModel>> keep_as(const std::string& name);
  bool is_kept() const { return !kept_.expired(); }
  // After a name has been given or taken away.
  void note_names(const NamedModels& names);
  // In place of staging.
  void connect(std::shared_ptr<const NamedModel> named, uint64_t client_token);
  // Null unless it is a connection.
  const NamedModel* connected() const { return connected_.get(); }

  Status handle(const LinkMessage& incoming);
  Status handle_from_part(uint32_t sender, const LinkMessage& incoming);
  // That another shard writes to.
  void add_ring(uint32_t sender, std::shared_ptr<SharedRing> ring) { rings_[sender] = std::move(ring); }
  // The links that it has dialled, to later parts.
  size_t route_count() const { return routes_.to_parts.size(); }
  bool has_route(const ActorRef& link) const;
  Status handle_on_route(const LinkMessage& incoming);
  void lose_route(const ActorRef& link, const Error& why);

  // Does what has become possible while it is staging, giving up or closed.
  void advance();
  void load();
  void drain() const;
  // Tells its client to go on without this worker. The active runs are answered first, as one of them may
  // have broken the device, and must not be tried on the next.
  void give_up(const Error& why);
  void close();

 private:
  Status stage(const LinkMessage& incoming);
  Routes::Route& route_of(const ActorRef& link);
  Status check_routes(const Graph& graph) const;
  std::shared_ptr<ShardPeers> make_peers(const Plan& plan) const;
  void fail(uint32_t blamed, const Error& why);

  WorkerContext& context_;
  uint64_t token_;
  Link client_;
  Phase phase_ = Phase::kOffered;
  HostedModel summary_;
  uint64_t client_token_ = 0;
  uint64_t model_token_ = 0;
  std::weak_ptr<const NamedModel> kept_;
  std::shared_ptr<const NamedModel> connected_;
  ModelOptions options_;
  Routes routes_;
  std::map<uint32_t, std::shared_ptr<SharedRing>> rings_;
  PartReceiver receiver_{context_, client_};
  std::optional<PartRuns> runs_;
  std::optional<Error> why_giving_up_;
  const DeviceMemory::Share* share_ = nullptr;
};

}  // namespace cuelight
