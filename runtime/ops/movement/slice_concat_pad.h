#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// What Concat makes of at least one part. An empty part, such as a cache before its first token, may have any
// shape that leaves no gap in the result. Errors call each a `role`, with its number.
Result<TensorType> joined_type(std::span<const TensorType* const> parts, int64_t axis, std::string_view role);

// What Slice takes along one axis of its input. `step` is 1 wherever `count` is below 2.
struct SlicedAxis {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};
Result<std::vector<SlicedAxis>> sliced_axes(const NodeFacts& node);

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// Along one axis, Pad drops `cropped` elements from the input's front, keeps the next `kept`, and places
// them at `before` in an output of `size`. Only kConstant pads an axis of which nothing is kept.
struct PaddedAxis {
  int64_t cropped = 0;
  int64_t kept = 0;
  int64_t before = 0;
  int64_t size = 0;
};
struct PadPlan {
  PadMode mode = PadMode::kConstant;
  std::vector<PaddedAxis> axes;
};
// Of a Pad or a CenterCropPad.
Result<PadPlan> pad_plan(const NodeFacts& node);

}  // namespace cuelight
