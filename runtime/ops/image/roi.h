#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

struct RoiAlignment {
  bool takes_maximum = false;
  bool is_half_pixel = false;
  int64_t samples = 0;  // Along each axis of a bin; with 0, one for each pixel.
};
Result<RoiAlignment> roi_alignment(const NodeFacts& node);

}  // namespace cuelight
