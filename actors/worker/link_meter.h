#pragma once

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/link/shared_ring.h"

namespace cuelight {

// Answers one `measureLink`: it dials the other worker, and times some round trips.
class LinkMeter {
 public:
  LinkMeter(Network& network, const ActorRef& owner, const LinkMessage& question);

  const ActorRef& link() const { return link_.actor(); }
  // From that link. True once it has answered.
  Result<bool> handle(const LinkMessage& incoming);
  void fail(const Error& why) const;

 private:
  using Seconds = std::chrono::duration<double>;

  void ping();
  void answer(Seconds latency, Seconds for_block, bool shares_memory) const;

  ActorRef asker_;
  Link link_;
  std::unique_ptr<RingRequest> ring_request_;
  Tensor block_;
  std::chrono::steady_clock::time_point sent_;
  std::vector<Seconds> round_trips_;
};

}  // namespace cuelight
