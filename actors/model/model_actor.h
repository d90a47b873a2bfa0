#pragma once

#include <string>

#include "cuelight/actors/system/actor.h"

namespace cuelight {

struct Services;
class ScheduleBuilder;

// Admits a model's runs, finds each a schedule, an arena and streams from `pool`, watches their deadlines,
// and answers them.
std::unique_ptr<Actor> make_model_actor(const std::string& name, std::shared_ptr<ScheduleBuilder> builder,
                                        uint64_t pool, ActorRef device, const Services& services);

}  // namespace cuelight
