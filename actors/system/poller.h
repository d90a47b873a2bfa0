#pragma once

namespace cuelight {

// Sockets that a waiting thread can serve in place of their own thread, which is then not woken.
class Poller {
 public:
  virtual ~Poller() = default;

  // False if another thread is polling. Otherwise nobody else serves the sockets until end_polling().
  virtual bool begin_polling() = 0;
  // Serves those that are ready, each for a fraction of a millisecond at most. False if none was.
  virtual bool poll() = 0;
  virtual void end_polling() = 0;
};

}  // namespace cuelight
