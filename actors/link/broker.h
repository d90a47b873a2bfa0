#pragma once

#include <mutex>
#include <stop_token>

#include "cuelight/actors/link/socket_set.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/link/tls_socket.h"

namespace cuelight {

// Whether a listener still takes links. `linkUp` is sent under the mutex.
struct Admission {
  std::mutex mutex;
  bool is_open = true;
};

// A network's links. Each is a broker on the middleman's multiplexer, hidden from ActorSystem's waits.
class Brokers {
 public:
  struct Registry;
  struct Settings {
    ActorRef owner;
    std::string peer;
    std::shared_ptr<Admission> admission;  // Of a link that came in.
    std::stop_source dial;                 // The link stops it when it ends.
    size_t most_payload_bytes = SIZE_MAX;
  };

  Brokers(ActorSystem& actors, const LinkTimings& timings, std::shared_ptr<SocketSet> sockets);
  // Cuts the open links, gives those that are closing time to linger, and waits for all.
  ~Brokers();

  // The link queues frames until it is connected.
  ActorRef spawn(Settings settings);
  static void connect(const ActorRef& link, Result<std::unique_ptr<TlsSocket>> socket);

 private:
  ActorSystem& actors_;
  LinkTimings timings_;
  std::shared_ptr<Registry> registry_;
};

}  // namespace cuelight
