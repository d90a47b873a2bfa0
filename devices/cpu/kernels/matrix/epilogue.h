#pragma once

#include <cstdint>

#include "cuelight/runtime/ops/forms.h"

namespace cuelight::cpu {

// A row-major matrix whose rows are `stride` elements apart.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  // The matrix that starts at this element. A null one stays null.
  Rows from(int64_t row, int64_t column) const {
    return {data ? data + row * stride + column : data, stride};
  }
};

// What is done to a block of sums on its way to memory: activation(sum + bias[column] + residual).
// Both pointers are to the block's first element, and may be null.
struct Epilogue {
  const float* bias = nullptr;
  Rows<const float> residual;
  Activation activation;

  // For the block that starts at this element.
  Epilogue from(int64_t row, int64_t column) const {
    return {bias ? bias + column : bias, residual.from(row, column), activation};
  }
};

// `from` may be `to`.
void apply_epilogue(const Epilogue& epilogue, Rows<const float> from, Rows<float> to, int64_t rows,
                    int64_t columns);

// Two functions that share the activations' arithmetic, though no form fuses them.
void apply_exp(const float* from, float* to, int64_t count);
void apply_erf(const float* from, float* to, int64_t count);

}  // namespace cuelight::cpu
