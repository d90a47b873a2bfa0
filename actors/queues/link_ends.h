#pragma once

// The actors at the two ends of a queue's link. Each takes `queueChanged` when its buffer has changed, and
// `quit`. Each error that they give a buffer names the other end.

#include "cuelight/actors/link/network.h"
#include "cuelight/actors/queues/buffer.h"
#include "cuelight/actors/system/services.h"

namespace cuelight {

// For a listener. It gives the buffer's free slots as credit to the first peer that asks, and refuses all
// others.
std::unique_ptr<Actor> make_popping_end(std::shared_ptr<QueueBuffer> buffer, const Services& services);

struct PushProgress {
  Outcome opened;
  Outcome received;  // All the items, and the close.
};

// It dials at its first message, and sends on whatever the buffer gets.
std::unique_ptr<Actor> make_pushing_end(std::shared_ptr<QueueBuffer> buffer,
                                        std::shared_ptr<PushProgress> progress, std::string address,
                                        Network& network, const Services& services);

}  // namespace cuelight
