#pragma once

#include <mutex>
#include <stop_token>
#include <thread>

#include "cuelight/actors/link/acceptor.h"
#include "cuelight/actors/link/dial.h"

namespace cuelight {

// The one thread that does handshakes, for all of a network's dials and listeners. It runs no actor, so a
// handler may wait for it.
class HandshakeThread {
 public:
  using Dialed = std::function<void(Result<std::unique_ptr<TlsSocket>>)>;

  static Result<std::shared_ptr<HandshakeThread>> start();
  explicit HandshakeThread(std::shared_ptr<Descriptor> wake_event);
  ~HandshakeThread() { stop(); }

  // `dialed` is called once, unless the dial is abandoned or this stops.
  void dial(const HostAndPort& address, std::shared_ptr<const ClusterKeys> keys,
            std::chrono::milliseconds limit, const std::stop_token& abandoned, Dialed dialed);
  void open(std::shared_ptr<Acceptor> acceptor);
  // Returns when its port is free.
  void close(const Acceptor* acceptor);
  // Ends all dials and acceptors. Later calls do nothing.
  void stop();

 private:
  struct PendingDial {
    Dial dial;
    Dialed dialed;
    std::stop_token abandoned;
    std::unique_ptr<std::stop_callback<std::function<void()>>> wakes_when_abandoned;
  };

  void post(std::function<void()> task);
  void serve();
  // False when it is time to stop.
  bool run_tasks();
  void await_and_advance();
  // False when it has ended.
  static bool advance(PendingDial& pending, bool is_ready);

  std::shared_ptr<Descriptor> wake_event_;
  std::function<void()> wake_;

  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
  bool is_stopping_ = false;

  // The thread's own.
  std::list<PendingDial> dials_;
  std::vector<std::shared_ptr<Acceptor>> acceptors_;

  std::thread thread_;
};

}  // namespace cuelight
