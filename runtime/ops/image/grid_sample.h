#pragma once

#include "cuelight/runtime/ops/common/window.h"

namespace cuelight {

struct GridSampling {
  enum class Filter : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };
  Filter filter = Filter::kLinear;
  Padding padding = Padding::kZeros;
  bool aligns_corners = false;
};
Result<GridSampling> grid_sampling(const NodeFacts& node);

}  // namespace cuelight
