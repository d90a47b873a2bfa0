#pragma once

#include <span>

#include "cuelight/devices/cpu/kernels/common/axes.h"

namespace cuelight::cpu {

// Gets a place in each of some lines from the line `first` on. Those lines follow each other if their step
// or their length is 1, and otherwise start at neighbouring elements.
using TakePlaces = std::function<void(const Slice&, int64_t first, std::span<const int64_t> places)>;

// ArgMax of the first input, which is not empty, for the operators that do more with the result.
Kernel first_largest_kernel(DType dtype, const AxisLines& lines, TakePlaces take);

}  // namespace cuelight::cpu
