#pragma once

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// The elements of any type at these flat indices, which lie within `tensor`. `shape` has as many.
Result<Tensor> gather_elements(const Tensor& tensor, Shape shape, std::span<const int64_t> indices);

}  // namespace cuelight
