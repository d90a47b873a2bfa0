#pragma once

#include <chrono>

#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/compiler/parts/partition.h"

namespace cuelight {

// A worker's answer to `hello`.
struct Offer {
  Host host;
  uint64_t epoch = 0;
  uint64_t part_id = 0;
  std::chrono::nanoseconds clock{};
};

// A worker that drains gives an error.
Result<Offer> read_offer(wire::Message::Reader message, const std::string& address);

// For a worker that has answered under two names.
Failure same_worker(const Offer& first);

}  // namespace cuelight
