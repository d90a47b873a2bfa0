#pragma once

#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {

// For a caller's tensor, before its bytes are read.
inline Status check_tensor(const Tensor& tensor) {
  const int dtype = static_cast<int>(tensor.dtype());
  if (!dtype_from_stored(dtype)) return invalid("there is no element type number {}", dtype);
  CUELIGHT_TRY(check_limits(tensor.type()));
  if (!tensor.data() && tensor.size() > 0) return invalid("the tensor has elements but no memory");
  return tensor.dtype() == DType::kString ? check_strings(tensor) : Status();
}

}  // namespace cuelight
