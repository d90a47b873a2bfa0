#pragma once

#include "cuelight/devices/cuda/steps/step_builder.h"

namespace cuelight::cuda {

// y = activation(alpha a b + addend + bias). The strides of each view are those of the batch axes, then of
// its rows and its columns. The addend is laid out like y. With any but the plain product, y is dense.
struct Multiplication {
  Shape batch;
  int64_t rows = 0, depth = 0, columns = 0;
  View y, a, b;
  float alpha = 1;
  Place bias, addend;
  Activation activation;
};

inline Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

// Operands that the library cannot take as they lie go through scratch memory.
Status multiply(StepBuilder& step, Multiplication product);
// Does that for one factor of this shape, and changes `view` to match. Several products can then share the
// copy.
Result<ProductCall::Matrices> as_factor(StepBuilder& step, const Shape& shape, View& view);

}  // namespace cuelight::cuda
