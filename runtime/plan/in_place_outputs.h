#pragma once

#include "cuelight/runtime/plan/schedule.h"

namespace cuelight {

// Whether a step's output is its first input, with any elements changed or appended. Its CPU kernel then
// copies nothing if both begin at the same address.
bool updates_first_input(const Form& form, const Node& node);

// An output that a run may write over an input which nothing needs afterwards.
struct InPlaceOutput {
  uint32_t input = 0;
  uint32_t output = 0;
};

// No input is named twice.
std::vector<InPlaceOutput> find_in_place_outputs(const Schedule& schedule);

}  // namespace cuelight
