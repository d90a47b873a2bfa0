#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Which elements of the input of QuantizeLinear or DequantizeLinear share a scale and a zero point.
struct Granularity {
  enum class Kind : uint8_t { kTensor, kAxis, kBlock };
  Kind kind = Kind::kTensor;
  int64_t axis = 0;
  int64_t block = 1;  // Indices of that axis, and no more than it has.
};

Result<Granularity> granularity_of(const NodeFacts& node);
// The floating type in which QuantizeLinear divides.
Result<DType> division_type(const NodeFacts& node);

}  // namespace cuelight
