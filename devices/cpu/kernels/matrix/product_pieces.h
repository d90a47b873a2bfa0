#pragma once

#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

// The float32 product of operands that are not packed ahead of the run.

namespace cuelight::cpu {

struct ProductSizes {
  int64_t rows, depth, columns;
};

// The floats of scratch that it needs, for an A with this stride between columns.
int64_t piece_floats(int64_t a_column_stride);
// As multiply() in gemm.h.
void multiply_in_pieces(Strided<const float> a, Strided<const float> b, Rows<float> c, ProductSizes sizes,
                        const Epilogue& epilogue, float* scratch, bool resume = false);

}  // namespace cuelight::cpu
