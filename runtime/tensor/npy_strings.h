#pragma once

#include "cuelight/runtime/tensor/tensor.h"

// NumPy pads each string with zeros to one width: of bytes in its type 'S', and of UTF-32 in 'U'. As in
// Python, a byte that is not UTF-8 stands in 'U' as a surrogate.

namespace cuelight {

// `padded` has a last axis more than the result, of uint8 for 'S' or of uint32 for 'U'.
Result<Tensor> from_padded_strings(const Tensor& padded);
// The width that they take as 'U'. Fails if a text ends in a zero, or if nearly all of a large file would be
// padding.
Result<int64_t> padded_width(const Tensor& strings);
// As 'U': a row of uint32 for each string.
Result<Tensor> to_padded_strings(const Tensor& strings);

}  // namespace cuelight
