#pragma once

#include "cuelight/actors/cluster/cluster.h"

namespace cuelight {

// Stands in for a device in deadlock loops: it passes each `checkGraph` to the first worker that answers.
std::unique_ptr<Actor> make_remote_deadlock_check(const Cluster& cluster, const Services& services);

}  // namespace cuelight
