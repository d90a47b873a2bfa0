#pragma once

#include "cuelight/runtime/ops/forms.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

constexpr int kClipBoundsAreInputs = 11;  // The opset; before it they are attributes.

// The activation that a node which has passed its rule computes on its float32 first input. Empty for any
// other node, and for a Clip whose bounds are not constant, or are NaN.
std::optional<Activation> activation_of(const NodeFacts& node);

}  // namespace cuelight
