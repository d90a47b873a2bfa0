#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// What ScatterElements and ScatterND make of an element and its update.
enum class ScatterReduction : uint8_t { kNone, kAdd, kMultiply, kMax, kMin };
Result<ScatterReduction> scatter_reduction(const NodeFacts& node);

// What a step fails with, on any device.
std::string index_out_of_range(int64_t index, int64_t position, int64_t axis, int64_t size);

}  // namespace cuelight
