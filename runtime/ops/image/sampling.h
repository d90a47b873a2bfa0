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

struct RoiAlignment {
  bool takes_maximum = false;
  bool is_half_pixel = false;
  int64_t samples = 0;  // Along each axis of a bin; with 0, one for each pixel.
};
Result<RoiAlignment> roi_alignment(const NodeFacts& node);

// For the operators that undo a sliding window, that window: its `input` is the node's output.
Result<Window> conv_transpose_window(const NodeFacts& node);
Result<Window> col2im_window(const NodeFacts& node);

}  // namespace cuelight
