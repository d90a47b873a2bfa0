#pragma once

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

namespace cuelight::cpu {

// Reads single elements of any type, for operands whose types a rare operator leaves open.
class NumberReader {
 public:
  explicit NumberReader(DType dtype) : dtype_(dtype), width_(size_of(dtype)), widen_(widener(dtype)) {}

  // Rounds integers past 2^53.
  double operator()(const std::byte* elements, int64_t index = 0) const {
    return visit_wide(dtype_, [&]<class Wide>(Wide wide) {
      widen_(elements + index * width_, &wide, 1);
      return static_cast<double>(wide);
    });
  }

 private:
  DType dtype_;
  size_t width_;
  ConvertRun widen_;
};

}  // namespace cuelight::cpu
