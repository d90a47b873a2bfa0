#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <optional>

#include "cuelight/actors/link/address.h"
#include "cuelight/actors/link/handshake.h"

namespace cuelight {

// One outgoing connection, from the look-up of its host to the peer's greeting. No call blocks.
class Dial {
 public:
  using Clock = std::chrono::steady_clock;

  // Another thread calls `wake` when a look-up ends, perhaps after this is gone.
  Dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys, std::chrono::milliseconds limit,
       std::function<void()> wake);

  // Its descriptor is -1 during the look-up.
  pollfd wanted() const;
  Clock::time_point due() const { return is_connecting_ ? connect_deadline_ : deadline_; }
  // Null while it goes on. `is_ready` says whether what it wanted has come.
  Result<std::unique_ptr<TlsSocket>> advance(bool is_ready);

 private:
  Status connect_to_next(int last_error);
  Status follow_connect(bool is_ready);
  Failure timed_out() const;

  std::shared_ptr<const ClusterKeys> keys_;
  std::chrono::milliseconds limit_;
  Clock::time_point deadline_;
  std::future<Result<std::vector<Endpoint>>> lookup_;
  std::vector<Endpoint> untried_;
  bool is_connecting_ = false;
  Clock::time_point connect_deadline_;
  std::optional<Handshake> handshake_;
};

}  // namespace cuelight
