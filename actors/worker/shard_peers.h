#pragma once

#include <condition_variable>
#include <map>

#include "cuelight/actors/device/shard_run.h"
#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/link/shared_ring.h"
#include "cuelight/actors/worker/waiting_tensors.h"

namespace cuelight {

// One shard's dealings with the others. The worker's actor and the cores of a run both use it.
//
// A run begins in two rounds. Each shard tells the first that it has the run's inputs. Then the shards begin
// one after another, each with its worker's turn if the run takes turns, and tell the next with a `leased`.
class ShardPeers : public std::enable_shared_from_this<ShardPeers> {
 public:
  struct Peer {
    std::string address;
    ActorRef link;  // To it.
    // Null where shares cross the links.
    std::shared_ptr<SharedRing> outgoing;
    std::shared_ptr<SharedRing> incoming;
  };

  // `peers` has an empty entry for this shard.
  ShardPeers(uint32_t own, std::vector<Peer> peers, std::shared_ptr<const Graph> graph,
             const Services& services)
      : own_(own), peers_(std::move(peers)), graph_(std::move(graph)), services_(services) {}

  // Shares for the attempt are kept for as long as the result is.
  std::shared_ptr<ShardRun> open(uint64_t attempt);
  void announce(uint64_t attempt, bool gathers_each_step) const;
  // How many of those, or of `leased`, this shard needs before it begins.
  size_t awaited_arrivals() const { return own_ == 0 ? peers_.size() - 1 : 1; }
  void pass_lease(uint64_t attempt, bool gathers_each_step) const;
  void abort(uint64_t attempt) const;
  // The error of a run that another shard has aborted.
  Error ended_on(uint32_t shard) const;

  bool is_waiting_for_weights() const { return weight_waits_ > 0; }

  // A share, an `abort` or a `fetchWeight`.
  Status handle(uint32_t sender, const LinkMessage& incoming, WaitingTensors& waiting);

 private:
  class Run;
  struct ShareId {
    uint64_t pass = 0;
    uint64_t exchange = 0;
    uint32_t sender = 0;

    auto operator<=>(const ShareId&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
  };
  struct Share {
    uint64_t digest = 0;
    Tensor tensor;
  };
  struct Mailbox {
    std::map<ShareId, Share> shares;
    std::map<uint32_t, Error> failed;  // The shards from which no more will come.
    std::function<void()> wake;
  };

  Frame share_frame(uint64_t attempt, const ShareId& id, uint64_t digest,
                    std::shared_ptr<Payload> payload) const;
  Status answer_fetch(uint32_t asker, const LinkMessage& incoming) const;
  // With the mutex held.
  void read_rings();

  const uint32_t own_;
  const std::vector<Peer> peers_;
  const std::shared_ptr<const Graph> graph_;
  const Services& services_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<uint64_t> changes_ = 0;  // For those who poll.
  std::atomic<int> weight_waits_ = 0;
  std::map<uint64_t, Mailbox> mailboxes_;
};

}  // namespace cuelight
