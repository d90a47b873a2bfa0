#pragma once

#include <mutex>
#include <stop_token>
#include <thread>

#include "cuelight/actors/link/acceptor.h"
#include "cuelight/actors/link/dial.h"

namespace cuelight {

// The one thread that shakes hands, for all of a network's dials and listeners. It runs no actor, so a
// handler may wait for it.
class HandshakeThread {
 public:
  using Dialed = std::function<void(Result<std::unique_ptr<TlsSocket>>)>;

  static Result<std::shared_ptr<HandshakeThread>> start();
  explicit HandshakeThread(std::shared_ptr<Descriptor> bell);
  ~HandshakeThread() { stop(); }

  // `dialed` is called once, unless the dial is abandoned or this stops.
  void dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys,
            std::chrono::milliseconds limit, const std::stop_token& abandoned, Dialed dialed);
  void open(std::shared_ptr<Acceptor> entrance);
  // Returns when its port is free.
  void close(const Acceptor* entrance);
  // Ends all dials and entrances. Later calls do nothing.
  void stop();

 private:
  struct Call {
    Dial dial;
    Dialed dialed;
    std::stop_token abandoned;
    std::unique_ptr<std::stop_callback<std::function<void()>>> wakes_when_abandoned;
  };

  void post(std::function<void()> errand);
  void serve();
  // False when it is time to stop.
  bool run_errands();
  void await_and_advance();
  // False when it has ended.
  static bool advance(Call& call, bool is_ready);

  std::shared_ptr<Descriptor> bell_;
  std::function<void()> ring_;

  std::mutex mutex_;
  std::vector<std::function<void()>> errands_;
  bool is_stopping_ = false;

  // The thread's own.
  std::list<Call> calls_;
  std::vector<std::shared_ptr<Acceptor>> entrances_;

  std::thread thread_;
};

}  // namespace cuelight
