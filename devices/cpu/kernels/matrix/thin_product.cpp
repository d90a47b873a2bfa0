#include "cuelight/devices/cpu/kernels/matrix/thin_product.h"

#include <algorithm>

#include "cuelight/devices/cpu/stop.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/thin_product.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kThinSums = 8;  // Enough at a time to hide their latency.

// Adds a's dot product with each of `kColumns` contiguous columns.
template <int kColumns>
HWY_INLINE void add_dots(const float* a, Rows<const float> columns, int64_t depth, float* c) {
  Floats sums[kColumns];
  for (Floats& sum : sums) sum = splat(0);
  for_each_vector(depth, [&](int64_t k, int64_t count) CUELIGHT_INLINE_LAMBDA {
    const Floats factor = load_first(a + k, count);
#pragma GCC unroll 8
    for (int n = 0; n < kColumns; ++n)
      sums[n] = hn::MulAdd(factor, load_first(columns.data + n * columns.stride + k, count), sums[n]);
  });
  for (int n = 0; n < kColumns; ++n) c[n] += hn::GetLane(hn::SumOfLanes(kFloats, sums[n]));
  stop_point_after_multiply_adds(depth * kColumns);
}

// Adds contiguous rows, weighed by a. Each vector has `count` elements.
template <int kVectors>
HWY_INLINE void add_rows(const float* a, Rows<const float> rows, int64_t depth, float* c, int64_t count) {
  Floats sums[kVectors];
  for (int v = 0; v < kVectors; ++v) sums[v] = load_first(c + v * kLanes, count);
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      sums[v] = hn::MulAdd(splat(a[k]), load_first(rows.data + k * rows.stride + v * kLanes, count), sums[v]);
  }
  for (int v = 0; v < kVectors; ++v) store_first(sums[v], c + v * kLanes, count);
  stop_point_after_multiply_adds(depth * kVectors * count);
}

void add_row_product(const float* a, Strided<const float> b, float* c, int64_t depth, int64_t columns) {
  const auto from = [&](int64_t column) {
    return Rows<const float>{b.from(0, column).data, b.column_stride == 1 ? b.row_stride : b.column_stride};
  };
  int64_t n = 0;
  if (b.column_stride != 1) {
    for (; n + kThinSums <= columns; n += kThinSums) add_dots<kThinSums>(a, from(n), depth, c + n);
    for (; n < columns; ++n) add_dots<1>(a, from(n), depth, c + n);
    return;
  }
  for (; n + kThinSums * kLanes <= columns; n += kThinSums * kLanes)
    add_rows<kThinSums>(a, from(n), depth, c + n, kLanes);
  for (; n + kThinSums / 2 * kLanes <= columns; n += kThinSums / 2 * kLanes)
    add_rows<kThinSums / 2>(a, from(n), depth, c + n, kLanes);
  for (; n < columns; n += kLanes) add_rows<1>(a, from(n), depth, c + n, std::min(kLanes, columns - n));
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(add_row_product);

void multiply_thin(Rows<const float> a, Strided<const float> b, Rows<float> c, ProductSizes sizes,
                   bool resume) {
  for (int64_t row = 0; row < sizes.rows; ++row) {
    float* const sums = c.from(row, 0).data;
    if (!resume) std::fill_n(sums, sizes.columns, 0.F);
    if (sizes.depth > 0)
      HWY_DYNAMIC_DISPATCH(add_row_product)(a.from(row, 0).data, b, sums, sizes.depth, sizes.columns);
  }
}

}  // namespace cuelight::cpu
#endif
