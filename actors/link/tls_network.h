#pragma once

#include <filesystem>

#include "cuelight/actors/link/network.h"

namespace cuelight {

class Log;

// Refuses what is not "HOST:PORT" or "[IPV6]:PORT". It looks nothing up.
Status check_address(const std::string& address);

// `given`, or else CUELIGHT_KEYS, or else the user's own folder, in which this makes keys if it has none.
Result<std::filesystem::path> find_keys(const std::filesystem::path& given);

// Links under mutual TLS, as brokers of CAF's middleman, which `actors` must have. The keys are checked here.
// It ends before `actors` does, and after the actors that use it.
Result<std::unique_ptr<Network>> make_tls_network(ActorSystem& actors, const std::filesystem::path& keys,
                                                  const Log& log);

}  // namespace cuelight
