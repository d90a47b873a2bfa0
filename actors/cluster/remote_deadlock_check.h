#pragma once

#include "cuelight/actors/link/network.h"
#include "cuelight/actors/system/services.h"

namespace cuelight {

// Stands in for a device in deadlock loops: it passes each `checkGraph` to the first worker that answers.
std::unique_ptr<Actor> make_remote_deadlock_check(Network& network, std::vector<std::string> workers,
                                                  const Services& services);

}  // namespace cuelight
