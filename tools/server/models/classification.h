#pragma once

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight::server {

// The largest `count` scores of each row, or of all, as "SCORE:INDEX" or "SCORE:INDEX:LABEL".
Result<Tensor> classify(const Tensor& scores, bool has_rows, uint64_t count,
                        std::span<const std::string> labels);

}  // namespace cuelight::server
