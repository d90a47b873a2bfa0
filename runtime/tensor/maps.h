#pragma once

#include "cuelight/runtime/tensor/tensor.h"

// ONNX's maps travel as tensors of DType::kMaps, as sequences do.

namespace cuelight {

// One map, as DictVectorizer reads it, or a sequence of maps with the same keys, as ZipMap writes it.
struct Maps {
  Tensor keys;    // [keys] of int64 or strings.
  Tensor values;  // [keys] for one map, and [maps, keys] for a sequence.

  bool is_sequence() const { return values.shape().size() == 2; }
  int64_t count() const { return is_sequence() ? values.shape()[0] : 1; }
};

Result<Tensor> pack_maps(const Maps& maps);
// The result shares the tensor's bytes.
Result<Maps> unpack_maps(const Tensor& packed);
// Likewise, but with the keys in rising order, as ONNX Runtime shows them. Of equal keys the last counts.
Result<Maps> unpack_sorted_maps(const Tensor& packed);

}  // namespace cuelight
