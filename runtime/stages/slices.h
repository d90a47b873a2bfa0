#pragma once

#include "cuelight/runtime/ops/rule.h"

// Cutting and joining tensors for loops and sequences.

namespace cuelight {

// `count` indices from `first`, of an axis that counts from the front and is in range. It is a copy, as a
// view would keep all of the tensor alive.
Result<Tensor> slice_of(const Tensor& tensor, int64_t axis, int64_t first, int64_t count,
                        const StopCheck& stop_check);
// Likewise for one index, without the axis.
Result<Tensor> row_of(const Tensor& tensor, int64_t axis, int64_t index, const StopCheck& stop_check);

// There is at least one, and the axis is as the node states it. Errors call each a `role`, with its number.
Result<Tensor> concatenate(std::span<const Tensor> slices, int64_t axis, std::string_view role,
                           const StopCheck& stop_check);
// Along a new axis.
Result<Tensor> stack_rows(std::span<const Tensor> rows, int64_t axis, std::string_view role,
                          const StopCheck& stop_check);

}  // namespace cuelight
