#pragma once

#include "cuelight/messages/plan.capnp.h"
#include "cuelight/runtime/plan/plan.h"

// A schedule as plans and traces store it.

namespace cuelight {

void write_schedule(stored::Schedule::Builder out, const StoredSchedule& schedule);
// Checks nothing: a placement is verified before it is used. Cap'n Proto throws if the message is malformed.
StoredSchedule read_schedule(stored::Schedule::Reader in);

}  // namespace cuelight
