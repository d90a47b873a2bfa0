#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Whether a BatchNormalization takes its statistics from the batch. Before opset 14, its outputs tell.
bool normalizes_by_batch(const NodeFacts& node);

// Those that a MeanVarianceNormalization reduces, counted from the front.
Result<std::vector<int64_t>> mean_variance_axes(const NodeFacts& node);

}  // namespace cuelight
