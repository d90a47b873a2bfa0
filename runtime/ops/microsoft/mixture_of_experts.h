#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

void add_mixture_of_experts_rules(Rules& rules);

}  // namespace cuelight
