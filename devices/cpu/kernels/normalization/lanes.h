#pragma once

#include <span>

#include "cuelight/devices/cpu/kernel.h"

// The generic kernel of the normalisations. A lane is the elements that are normalised together.

namespace cuelight::cpu {

// One element of a float32 or float64 operand.
inline double real_at(const void* data, DType dtype, int64_t index) {
  return dtype == DType::kFloat64 ? static_cast<const double*>(data)[index]
                                  : static_cast<const float*>(data)[index];
}

struct Lanes {
  Shape shape;  // How the first input and the first output are seen.
  Shape axes;   // Those along a lane.
  // How inputs 1 and 2, where present, are seen. They broadcast to `shape`, and scale and shift the result.
  Shape scale, bias;
};

constexpr int64_t kLanesTogether = 32;
using PerLane = std::array<double, kLanesTogether>;  // Only a block's first `count` mean anything.

// Neighbouring lanes, which are numbered in row-major order. Each may have no values.
struct LaneBlock {
  std::span<double> values;  // The first of each lane, then the second of each, and so on.
  int64_t width = 1;         // 1, or kLanesTogether. Lanes past `count` are padding.
  int64_t first = 0;
  int64_t count = 1;
};

// Changes the values.
using LaneFunction = std::function<void(const Slice&, const LaneBlock&)>;

Kernel lanes_kernel(const Binding& binding, const Lanes& lanes, LaneFunction function);

// Writes elements of a further output in its own type, unless it is omitted.
class Statistic {
 public:
  Statistic(const Binding& binding, size_t output);
  void write(const Slice& slice, int64_t index, double value) const;

 private:
  size_t output_;
  std::optional<DType> dtype_;
};

enum class LaneTerm : uint8_t { kValue, kMagnitude, kSquare };
PerLane sum_of(const LaneBlock& block, LaneTerm term);

struct Moments {
  PerLane mean, variance;
};

// Subtracts the mean, which is taken to be 0 unless it `centres`.
Moments centre(const LaneBlock& block, bool centres = true);
void divide_all(const LaneBlock& block, const PerLane& divisors);
// Divides each lane by divisor_of(its statistic).
template <class DivisorOf>
void divide_all(const LaneBlock& block, PerLane statistics, DivisorOf divisor_of) {
  for (double& statistic : std::span(statistics).first(block.count)) statistic = divisor_of(statistic);
  divide_all(block, statistics);
}
void softmax_of(const LaneBlock& block, bool logarithm);

}  // namespace cuelight::cpu
