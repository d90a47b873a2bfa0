#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// A MatMul or a Gemm: alpha A B + beta C for each index of the batch axes. Strides are in elements.
struct Product {
  // Between the rows of a matrix, and between its columns.
  struct Strides {
    int64_t row = 0, column = 0;
  };

  int64_t rows = 0, depth = 0, columns = 0;
  Shape batch, a_batch_strides, b_batch_strides;
  Strides a, b;
  std::optional<Strides> c;  // Empty where Gemm has none, or beta is 0.
  float alpha = 1, beta = 1;
  Shape output;

  // Against one matrix of B, all of A's are one tall matrix, and there is no batch.
  void stack_rows();
};

Result<Product> product_of(const NodeFacts& node);
double product_multiply_adds(const NodeFacts& node, const TensorType& output);

}  // namespace cuelight
