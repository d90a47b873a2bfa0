#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "cuelight/actors/system/poller.h"
#include "cuelight/runtime/support/descriptor.h"

namespace cuelight {

// The sockets of a network's links. Calls are safe from any thread.
class SocketSet final : public Poller {
 public:
  struct Readiness {
    bool can_read = false;  // Also if it has failed, which a read then tells.
    bool can_write = false;
  };
  using Handler = std::function<void(Readiness)>;

  static Result<std::shared_ptr<SocketSet>> create();
  SocketSet();

  // For the thread that serves them otherwise. It is readable while a socket is ready and nobody is polling.
  int descriptor() const { return unpolled_.number(); }

  // The handler may be called on several threads at once, in vain, and even after remove().
  Status add(int socket, Handler handler);
  void want_writes(int socket, bool wanted) const;
  void remove(int socket);

  bool begin_polling() override;
  bool poll() override;
  void end_polling() override;

 private:
  // Two sets of epoll. The second holds only the first, so that one call hides all the sockets.
  Descriptor sockets_;
  Descriptor unpolled_;
  std::atomic<bool> is_polled_ = false;
  std::mutex mutex_;
  std::unordered_map<int, std::shared_ptr<const Handler>> handlers_;
};

}  // namespace cuelight
