#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The plain operators of com.microsoft that converters write for an opset which lacks them.
void add_contrib_tensors_rules(Rules& rules);

}  // namespace cuelight
