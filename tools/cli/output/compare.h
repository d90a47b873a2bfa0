#pragma once

#include <optional>
#include <string>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

// The defaults are those of ONNX's backend tests.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

// Says how the tensors differ, if they do. Integers and infinities must be equal, and NaN equals NaN.
std::optional<std::string> difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

}  // namespace cuelight::cli
