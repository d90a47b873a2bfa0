#pragma once

#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

// Matrix products of double, uint32_t and uint64_t. Signed integers wrap around to the same bits as those.

namespace cuelight::cpu {

template <class T>
struct WideProduct {
  Strided<const T> a, b;
  Rows<T> y;
  int64_t rows, depth, columns;
  bool resumes = false;  // Adds to what `y` holds.
};

// Each sum runs through the depth in order, so its bits do not depend on how the result is cut into blocks.
template <class T>
void multiply_wide(const WideProduct<T>& product);

}  // namespace cuelight::cpu
