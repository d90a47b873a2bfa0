#pragma once

#include "cuelight/actors/system/services.h"

namespace cuelight {

// With a caller's `recover`.
struct RecoveryWish final : Attachment {
  std::function<void(Status)> answer;
};

// The fields that never change.
void describe_device(wire::DeviceStatus::Builder out, const Device& device);

// Leases streams and events to runs, grants cores to launches, and judges task graphs for the deadlock loop.
std::unique_ptr<Actor> make_device_actor(const Services& services);

}  // namespace cuelight
