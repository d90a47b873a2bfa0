#pragma once

#include "cuelight/runtime/compiler/half_precision.h"
#include "cuelight/runtime/plan/program.h"

namespace cuelight {

// Turns operations into steps over buffers: picks each tensor's layout, lets views share their input's
// bytes, adds the conversions that retyped values need, and has steps write the model's outputs in place.
Program lower(std::shared_ptr<const Graph> graph, Dataflow flow, const RetypedValues& retyped,
              const Target& target);

}  // namespace cuelight
