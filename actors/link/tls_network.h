#pragma once

#include <chrono>
#include <filesystem>

#include "cuelight/actors/link/network.h"

namespace cuelight {

class Log;

struct LinkTimings {
  // From a dial or an accept to the peer's greeting. Leaves room for TCP to send a lost SYN again.
  std::chrono::milliseconds handshake{3000};
  // Of heartbeats.
  std::chrono::milliseconds tick{1000};
  // What the links that are closing get once their network ends, which a process's exit waits for.
  std::chrono::milliseconds linger{1000};
};

// Refuses what is not "HOST:PORT" or "[IPV6]:PORT". It looks nothing up.
Status check_address(const std::string& address);

// `given`, or else CUELIGHT_KEYS, or else the user's own folder, in which this makes keys if it has none.
Result<std::filesystem::path> find_keys(const std::filesystem::path& given);

// Links under mutual TLS, as brokers of CAF's middleman, which `actors` must have. The keys are checked here.
// It ends before `actors` does, and after the actors that use it.
Result<std::unique_ptr<Network>> make_tls_network(ActorSystem& actors, const std::filesystem::path& keys,
                                                  const Log& log, const LinkTimings& timings = {});

}  // namespace cuelight
