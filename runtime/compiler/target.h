#pragma once

#include <functional>

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/plan/program.h"

namespace cuelight {

// Computes a node whose inputs are all constant, in ONNX's layout, with the kernel that a run would use.
using Evaluate = std::function<Result<std::vector<Tensor>>(const NodeFacts& node, const Types& outputs)>;

// What the compiler needs of a device. The rates are those of one core, and need only be roughly right.
struct Target {
  int cores = 1;
  double multiply_adds_per_nanosecond = 1;
  double bytes_per_nanosecond = 1;
  double nanoseconds_per_step = 0;   // Inside a super kernel, apart from its work.
  double nanoseconds_per_event = 0;  // From the end of a step until one on another stream can start.
  Evaluate evaluate;
  // Whether it computes this node of 16-bit floats as it is, with no retyped values. Null if it never does.
  // If it then cannot bind the program, that is made again without this.
  bool (*takes_halves)(const NodeFacts&) = nullptr;
  DeviceKind kind = DeviceKind::kCpu;
  // The bounds nearest to `wanted` at which a convolution's filters can be divided without changing a bit.
  // Empty if there are none.
  Bounds (*divide_filters)(const Tensor& weights, Bounds wanted) = nullptr;
};

}  // namespace cuelight
