#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

struct ResizedAxis {
  int64_t in = 0;
  int64_t out = 0;
  // The scale is a fraction, so that a coordinate takes one division and a tie comes out exact.
  double numerator = 1;
  double denominator = 1;
  // It is a float32 of the file's, in which 1/3 or 19/10 is off by a rounding. Arithmetic with it is rounded
  // to float32 too, as in ONNX Runtime, which mostly undoes that.
  bool has_rounded_scale = false;
  double crop_start = 0;
  double crop_end = 1;

  double rounded(double value) const { return has_rounded_scale ? static_cast<float>(value) : value; }
  // The output's length, before it is made whole.
  double scaled_length() const { return rounded(static_cast<double>(in) * numerator / denominator); }
};

// A Resize or Upsample node of any opset.
struct ResizePlan {
  enum class Filter : uint8_t { kNearest, kLinear, kCubic };
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixelForNn,
    kTfCropAndResize,
  };
  enum class Rounding : uint8_t {
    kPreferFloor,
    kPreferCeil,
    kFloor,
    kCeil,
    kOpset10,  // Down where the axis grows, and up where it shrinks.
  };

  Filter filter = Filter::kNearest;
  Coordinates coordinates = Coordinates::kAsymmetric;
  Rounding rounding = Rounding::kOpset10;
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_a = 0;
  float extrapolation = 0;
  std::vector<ResizedAxis> axes;  // One for each of the input's, of which there is at least one.
};

Result<ResizePlan> resize_plan(const NodeFacts& node);

}  // namespace cuelight
