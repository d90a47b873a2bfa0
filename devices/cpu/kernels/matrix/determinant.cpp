#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// Gaussian elimination with partial pivoting, in place.
double determinant(double* matrix, int64_t size) {
  // A column of zeros would end the elimination before it met the NaN.
  if (std::any_of(matrix, matrix + size * size, is_nan<double>)) return NAN;
  // The pivots' product may leave the range of a double on its way, so its exponent is kept apart.
  double fraction = 1;
  int exponent = 0;
  for (int64_t column = 0; column < size; ++column) {
    stop_point((size - column) * (size - column));
    double* top = matrix + column * size;
    double* pivot = top;
    for (int64_t row = column + 1; row < size; ++row) {
      if (std::abs(matrix[row * size + column]) > std::abs(pivot[column])) pivot = matrix + row * size;
    }
    if (pivot[column] == 0) return 0 * fraction;
    if (pivot != top) {
      std::swap_ranges(top + column, top + size, pivot + column);
      fraction = -fraction;
    }
    int shift = 0;
    fraction = std::frexp(fraction * top[column], &shift);
    exponent += shift;
    for (int64_t row = column + 1; row < size; ++row) {
      double* below = matrix + row * size;
      const double factor = below[column] / top[column];
      for (int64_t at = column + 1; at < size; ++at) below[at] -= factor * top[at];
    }
  }
  return std::ldexp(fraction, exponent);
}

Result<Kernel> make_det(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  const int64_t size = binding.input(0).shape.back();
  const auto body = [size, width = size_of(dtype), widen = widener(dtype), narrow = narrower<double>(dtype)](
                        const Slice& slice, int64_t begin, int64_t end) {
    auto* matrix = reinterpret_cast<double*>(slice.scratch);
    for (int64_t index = begin; index < end; ++index) {
      const std::byte* given = slice.in<std::byte>(0) + index * size * size * width;
      for_each_chunk(size * size, [&](int64_t first, int64_t stop) {
        widen(given + first * width, matrix + first, stop - first);
      });
      const double result = determinant(matrix, size);
      narrow(&result, slice.out<std::byte>(0) + index * width, 1);
    }
  };
  return over_range(binding.output(0).size(), kElementsPerSlice / (size * size * size + 1), body)
      .with_scratch(size * size * sizeof(double));
}

}  // namespace

void add_determinant_kernels(Kernels& kernels) { kernels["Det"] = make_det; }

}  // namespace cuelight::cpu
