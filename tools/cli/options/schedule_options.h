#pragma once

#include <span>
#include <string_view>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

// An option that sets a part of ScheduleOptions. Only its form is checked here: the library knows the
// model's nodes, and so checks patterns and names.
struct ScheduleOption {
  const char* name;
  const char* form;
  const char* help;
  bool is_repeatable;
  Status (*take)(std::string_view value, ScheduleOptions& options);
};

std::span<const ScheduleOption> schedule_options();

}  // namespace cuelight::cli
