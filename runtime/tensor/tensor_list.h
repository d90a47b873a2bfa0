#pragma once

#include <functional>

#include "cuelight/runtime/tensor/tensor.h"

// Several tensors in the bytes of one, which is how sequences and maps travel.

namespace cuelight {

// `kind` is the result's DType. The tensors must be within the limits.
Result<Tensor> pack_tensor_list(DType kind, std::span<const Tensor> tensors);
// Gives each to `take`, in order. They share the list's bytes.
Status unpack_tensor_list(const Tensor& list, const std::function<Status(Tensor)>& take);

// A sequence's elements, a map's keys and values, none for an empty optional, and else the tensor itself.
Result<std::vector<Tensor>> tensors_in(const Tensor& value);

}  // namespace cuelight
