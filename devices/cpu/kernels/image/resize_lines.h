#pragma once

#include "cuelight/devices/cpu/kernels/image/resize_taps.h"

// The loops of a Resize over one line of float or double, compiled for each instruction set.

namespace cuelight::cpu {

template <class Sum>
struct LineFunctions {
  // Sets `line` to weight * row, or adds that.
  void (*add_row)(const Sum* row, Sum weight, Sum* line, int64_t count, bool is_first);
  // Mixes `count` pixels of `channels` each from those of `line`.
  void (*mix_pixels)(const Sum* line, const TapTable& taps, Sum* to, int64_t count, int64_t channels);
  // To the nearest whole number in [low, high]. Only for double, in which integers are mixed.
  void (*round)(Sum* line, int64_t count, Sum low, Sum high);
};

template <class Sum>
LineFunctions<Sum> line_functions();
template <>
LineFunctions<float> line_functions();
template <>
LineFunctions<double> line_functions();

}  // namespace cuelight::cpu
