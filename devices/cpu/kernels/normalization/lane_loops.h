#pragma once

#include "cuelight/devices/cpu/kernels/normalization/lanes.h"

// The loops between a LaneBlock and a float32 or float64 operand, compiled for each instruction set.

namespace cuelight::cpu {

// Rows of a block's values, kLanesTogether apart, and where their elements are in an operand.
struct LaneGrid {
  double* values;
  int64_t rows, columns;
  int64_t first, row_step, column_step;
};

// What an element does to its value.
enum class LaneRead : uint8_t { kCopy, kMultiply, kAdd };

struct LaneLoops {
  void (*read)(const LaneGrid&, DType, const void* operand, LaneRead);
  void (*write)(const LaneGrid&, DType, void* operand);
};

LaneLoops lane_loops();

}  // namespace cuelight::cpu
