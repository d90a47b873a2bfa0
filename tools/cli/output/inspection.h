#pragma once

// What `inspect` finds, and the three ways to print it.

#include "cuelight/actors/cuelight.h"
#include "input/inputs.h"
#include "input/made_up_inputs.h"

namespace cuelight::cli {

struct Inspection {
  ModelInfo model;
  CompletedInputs inputs;
  ScheduleInfo schedule;        // Of the whole model in one process, unless the workers have other devices.
  std::vector<PartInfo> parts;  // With workers.
};

void print_text(const Inspection& inspection);
void print_json(const Inspection& inspection);
void print_dot(const Inspection& inspection);

// A cut may leave a piece of one step, which counts. The steps of a bypassed scope do not.
inline bool is_super_kernel(const LaunchInfo& launch) {
  return !launch.scope.empty() && launch.cut != "bypass";
}

inline size_t arriving_bytes(const PartInfo& part) {
  size_t bytes = 0;
  for (const PartInfo::Arrival& arrival : part.arrivals) bytes += arrival.bytes;
  return bytes;
}

inline std::string_view way_of(const EventInfo::Wait& wait) {
  return wait.in_memory ? "in memory" : "by message";
}

}  // namespace cuelight::cli
