#pragma once

#include <chrono>
#include <functional>

#include "cuelight/actors/link/address.h"
#include "cuelight/actors/link/handshake.h"
#include "cuelight/actors/system/log.h"

namespace cuelight {

// One listener's sockets, and the peers that have yet to pass the handshake. No call blocks.
class Acceptor {
 public:
  using Clock = std::chrono::steady_clock;
  using Admit = std::function<void(std::unique_ptr<TlsSocket> socket, const std::string& peer)>;

  Acceptor(ListeningSockets listening, std::shared_ptr<const ClusterKeys> keys,
           std::chrono::milliseconds limit, Log log, Admit admit);

  void add_wanted(std::vector<pollfd>& polled) const;
  Clock::time_point due() const;
  // Takes what it added off the front of `polled`.
  void advance(std::span<const pollfd>& polled);

 private:
  struct PendingPeer {
    Handshake handshake;
    std::string address;
    Clock::time_point deadline;
    bool is_refused = false;
    int reads_since_refusal = 0;
  };

  // False when we are done with it.
  bool serve(PendingPeer& pending, bool is_ready);
  void accept(const Descriptor& socket);
  void make_room();
  void refuse(PendingPeer& pending, std::string_view reason);

  ListeningSockets listening_;
  std::shared_ptr<const ClusterKeys> keys_;
  std::chrono::milliseconds limit_;
  Log log_;
  Admit admit_;
  std::list<PendingPeer> pending_;  // The oldest first.
  std::optional<Clock::time_point> paused_until_;
  Clock::time_point log_second_end_;
  int refusals_in_second_ = 0;
};

}  // namespace cuelight
