#pragma once

#include <chrono>

#include "cuelight/actors/link/tls_network.h"

namespace cuelight {

struct LinkTimings {
  // From a dial or an accept to the peer's greeting. Leaves room for TCP to send a lost SYN again.
  std::chrono::milliseconds handshake{3000};
  // Of heartbeats.
  std::chrono::milliseconds tick{1000};
  // What the links that are closing get once their network ends, which a process's exit waits for.
  std::chrono::milliseconds linger{1000};
};

// For tests.
Result<std::unique_ptr<Network>> make_tls_network(ActorSystem& actors, const std::filesystem::path& keys,
                                                  const Log& log, const LinkTimings& timings);

}  // namespace cuelight
