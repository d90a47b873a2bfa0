#pragma once

#include <atomic>

#include "cuelight/actors/link/network.h"

namespace cuelight {

// The bytes of runs' tensors that an actor has given to its links, and they have yet to send.
class Backlog {
 public:
  // Half a second at 1 Gbit/s, so that a link is not left idle between runs.
  static constexpr size_t kMostBytes = size_t{64} << 20;

  // `owner` gets a `checkDeadlines` when there is room again.
  explicit Backlog(ActorRef owner) : owner_(std::move(owner)) {}

  // No further run may begin.
  bool is_full() const { return *bytes_ >= kMostBytes; }
  void count(Payload& payload) const;

 private:
  ActorRef owner_;
  std::shared_ptr<std::atomic<size_t>> bytes_ = std::make_shared<std::atomic<size_t>>();
};

}  // namespace cuelight
