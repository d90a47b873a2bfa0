#pragma once

#include "cuelight/actors/system/services.h"

namespace cuelight {

// A model that finds the device failed waits for no answer, and attaches none.
using RecoverMessage = TypedMessage<wire::Message::RECOVER, &wire::Message::Builder::setRecover, Reply<void>>;

// The fields that never change.
void describe_device(wire::DeviceStatus::Builder out, const Device& device);

// Leases streams and events to runs, grants cores to launches, and checks task graphs for the deadlock loop.
std::unique_ptr<Actor> make_device_actor(const Services& services);

}  // namespace cuelight
