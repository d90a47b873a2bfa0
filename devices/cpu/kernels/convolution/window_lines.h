#pragma once

#include "cuelight/devices/cpu/kernels/convolution/conv.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

namespace cuelight::cpu {

// The windows of a block of a convolution's output pixels, as the left side of a matrix product. The input
// lines that they cover are copied with their padding, so that each tap is at one distance from its window's
// first. Neighbouring windows share their copy of a line wherever they overlap.
class WindowLines {
 public:
  // It copies the channels of that many neighbouring groups.
  WindowLines(const Convolution& conv, int64_t most_pixels, int64_t groups);

  // A whole number of cache lines.
  size_t scratch_bytes() const;
  // The first group's: a row for each pixel, with the channels of one tap after those of another. The next
  // group's data follows by its channels, as in `x`.
  IndexedMatrix gather(const float* x, int64_t first_pixel, int64_t pixels, std::byte* scratch) const;

 private:
  void index_taps(int64_t* columns) const;
  // Null for a line in the padding.
  const float* input_line(const float* x, int64_t output_line, int64_t tap_line) const;
  void copy_pixels(const float* line, int64_t first, int64_t step, int64_t count, float* to) const;

  Convolution conv_;
  int64_t most_pixels_;
  int64_t channels_;
  bool is_shared_;  // Otherwise each tap along a line has a copy of its own, as with a wide dilation.
  int64_t pitch_;   // Floats from one copied pixel to the next.
  int64_t planes_, plane_floats_;
};

}  // namespace cuelight::cpu
