#pragma once

#include "cuelight/actors/system/actor.h"

namespace cuelight {

struct Services;

// Takes one logical stream of a run through its launches, in order: it waits for each one's ordinary events,
// holding no cores, asks `device` to run it, and notifies the streams that wait for it.
std::unique_ptr<Actor> make_stream_actor(uint64_t id, ActorRef device, const Services& services);

}  // namespace cuelight
