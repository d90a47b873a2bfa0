#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight::cuda {

// Whether the GPU computes this float16 node as it is, rather than on float32 retyped values. It still
// computes in float32 and rounds once. The CPU cannot take such a step over, so if a library refuses one, the
// program is made again with retyped values.
bool takes_float16(const NodeFacts& node);

}  // namespace cuelight::cuda
