#pragma once

#include "cuelight/devices/cpu/kernels/matrix/product_pieces.h"

namespace cuelight::cpu {

// Up to this many rows of A, reading B where it is takes less time than packing it.
constexpr int64_t kThinRows = 2;

// C = A B, or with `resume` C += A B, for a B whose rows or columns are contiguous.
void multiply_thin(Rows<const float> a, Strided<const float> b, Rows<float> c, ProductSizes sizes,
                   bool resume);

}  // namespace cuelight::cpu
