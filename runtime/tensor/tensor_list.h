#pragma once

#include <functional>

#include "cuelight/runtime/tensor/tensor.h"

// Several tensors in the bytes of one, which is how sequences and maps travel.

namespace cuelight {

// `kind` is the result's DType. The tensors must be within the limits.
Result<Tensor> pack_tensor_list(DType kind, std::span<const Tensor> tensors);
// Gives each to `take`, in order. They share the list's bytes.
Status unpack_tensor_list(const Tensor& list, const std::function<Status(Tensor)>& take);

}  // namespace cuelight
