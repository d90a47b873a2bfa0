#pragma once

#include "cuelight/runtime/compiler/half_precision.h"

namespace cuelight {

// Decides which kernels compute the operations. It fuses them, and then spells out each node whose rule has
// an expansion. Inner nodes are fused only with each other, so a model may be cut on either side of their
// node.
Status choose_forms(Dataflow& flow, bool may_fuse, const Target& target, RetypedValues& retyped);

}  // namespace cuelight
