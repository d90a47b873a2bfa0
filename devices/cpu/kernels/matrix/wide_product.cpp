#include "cuelight/devices/cpu/kernels/matrix/wide_product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cuelight/devices/cpu/stop.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/matrix/wide_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kTileRows = 6;      // With two vectors each, the sums fit in 16 registers.
constexpr int64_t kPanelDepth = 128;  // A panel stays in the first-level cache.

template <class T>
constexpr int64_t kWideLanes = hn::MaxLanes(hn::ScalableTag<T>());

template <class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
  using T = hn::TFromV<V>;
  if constexpr (std::is_floating_point_v<T>) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (sizeof(T) == 4 || HWY_TARGET == HWY_SCALAR) {
    return hn::Add(hn::Mul(a, b), sum);
  } else {
    // Highway multiplies no 64-bit lanes.
    const auto of_low_halves = [](V x, V y) HWY_ATTR {
      const hn::Repartition<uint32_t, hn::DFromV<V>> halves;
      return hn::MulEven(hn::BitCast(halves, x), hn::BitCast(halves, y));
    };
    const V high = hn::Add(of_low_halves(hn::ShiftRight<32>(a), b), of_low_halves(a, hn::ShiftRight<32>(b)));
    return hn::Add(hn::Add(of_low_halves(a, b), hn::ShiftLeft<32>(high)), sum);
  }
}

// Adds a row of `a` for each kRow, times a panel, to `y`. Past `rows`, it repeats the last row. With loops
// over the rows, GCC would keep the sums in memory, and clear them with a slow memset.
template <int kVectors, class T, int64_t... kRow>
HWY_INLINE void add_tile(Strided<const T> a, const T* panel, Rows<T> y, int64_t rows, int64_t depth,
                         bool resumes, std::integer_sequence<int64_t, kRow...>) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kCount = kWideLanes<T>;
  const T* const starts[] = {&a.at(std::min(kRow, rows - 1), 0)...};
  T* const results[] = {y.data + std::min(kRow, rows - 1) * y.stride...};
  hn::Vec<hn::ScalableTag<T>> left[] = {(resumes ? hn::LoadU(kTag, results[kRow]) : hn::Zero(kTag))...};
  hn::Vec<hn::ScalableTag<T>> right[] = {
      (resumes && kVectors == 2 ? hn::LoadU(kTag, results[kRow] + kCount) : hn::Zero(kTag))...};
  for (int64_t at = 0; depth > 0; --depth, at += a.column_stride, panel += kVectors * kCount) {
    const auto add_row = [&](T element, auto& first, auto& second) HWY_ATTR {
      const auto factor = hn::Set(kTag, element);
      first = multiply_add(factor, hn::Load(kTag, panel), first);
      if (kVectors == 2) second = multiply_add(factor, hn::Load(kTag, panel + kCount), second);
    };
    (add_row(starts[kRow][at], left[kRow], right[kRow]), ...);
  }
  (hn::StoreU(left[kRow], kTag, results[kRow]), ...);
  if (kVectors == 2) (hn::StoreU(right[kRow], kTag, results[kRow] + kCount), ...);
}

// By columns, as loops over a few of those would become calls of memcpy.
template <class T>
HWY_NOINLINE void copy_narrow(Strided<const T> from, Rows<T> to, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) to.data[row * to.stride + column] = from.at(row, column);
  }
}

// The product's `columns` columns from `column` on, for `depth` of its depth from `k` on.
template <int kVectors, class T>
HWY_NOINLINE void add_panel(const WideProduct<T>& p, int64_t k, int64_t depth, int64_t column,
                            int64_t columns) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = kVectors * kWideLanes<T>;
  HWY_ALIGN T panel[kPanelDepth * kWidth];
  const Strided<const T> b = p.b.from(k, column);
  const bool is_whole = columns == kWidth;
  const bool is_dense = is_whole && b.column_stride == 1;
  for (int64_t row = 0; row < depth && (is_dense || !is_whole); ++row) {
    for (int64_t at = 0; at < kWidth; at += kWideLanes<T>)
      hn::Store(is_dense ? hn::LoadU(kTag, &b.at(row, at)) : hn::Zero(kTag), kTag, panel + row * kWidth + at);
  }
  if (!is_dense) copy_narrow(b, {panel, kWidth}, depth, columns);

  const bool resumes = p.resumes || k > 0;
  // Part of a panel goes through `edge`, which holds enough tiles to repay the copies.
  constexpr int64_t kEdgeRows = 16 * kTileRows;
  HWY_ALIGN T edge[kEdgeRows * kWidth];
  for (int64_t top = 0; top < p.rows; top += kEdgeRows) {
    const int64_t rows = std::min(kEdgeRows, p.rows - top);
    const Rows<T> y{p.y.data + top * p.y.stride + column, p.y.stride};
    const Rows<T> sums = is_whole ? y : Rows<T>{edge, kWidth};
    if (!is_whole && resumes) {
      std::fill_n(edge, rows * kWidth, 0);
      copy_narrow<T>({y.data, y.stride}, sums, rows, columns);
    }
    for (int64_t row = 0; row < rows; row += kTileRows) {
      add_tile<kVectors>(p.a.from(top + row, k), panel, {sums.data + row * sums.stride, sums.stride},
                         std::min(kTileRows, rows - row), depth, resumes,
                         std::make_integer_sequence<int64_t, kTileRows>());
    }
    if (!is_whole) copy_narrow<T>({edge, kWidth}, y, rows, columns);
  }
}

// For too few rows to repay a panel: reads B in its own order. Returns how many columns it did.
template <class T>
int64_t multiply_few_rows(const WideProduct<T>& p) {
  constexpr hn::ScalableTag<T> kTag;
  const int64_t columns = p.columns / kWideLanes<T> * kWideLanes<T>;
  for (int64_t k = 0; k < p.depth && columns > 0; ++k) {
    const T* b = &p.b.at(k, 0);
    const bool resumes = p.resumes || k > 0;
    for (int64_t row = 0; row < p.rows; ++row) {
      const auto factor = hn::Set(kTag, p.a.at(row, k));
      T* y = p.y.data + row * p.y.stride;
      for (int64_t at = 0; at < columns; at += kWideLanes<T>) {
        const auto sum = resumes ? hn::LoadU(kTag, y + at) : hn::Zero(kTag);
        hn::StoreU(multiply_add(factor, hn::LoadU(kTag, b + at), sum), kTag, y + at);
      }
    }
    if (k % kPanelDepth == kPanelDepth - 1) stop_point();
  }
  return columns;
}

// Integer sums are the same in any order, so the compiler may vectorise along the depth. A `kDepth` of 0
// stands for any.
template <int64_t kDepth, class T>
void multiply_by_dots(const WideProduct<T>& shared) {
  const WideProduct<T> p = shared;
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; ++column) {
      T& y = p.y.data[row * p.y.stride + column];
      T sum = p.resumes ? y : 0;
      for (int64_t k = 0; k < (kDepth > 0 ? kDepth : p.depth); ++k) sum += p.a.at(row, k) * p.b.at(k, column);
      y = sum;
      asm("");  // Vectors across so few columns take longer.
    }
  }
}

template <class T>
void multiply_in_panels(const WideProduct<T>& p) {
  if (p.depth == 0) {
    for (int64_t row = 0; row < p.rows && !p.resumes; ++row)
      std::fill_n(p.y.data + row * p.y.stride, p.columns, 0);
    return;
  }
  if constexpr (std::is_integral_v<T>) {
    constexpr int64_t kTiny = 64;  // Multiply-adds that take less time than packing a panel.
    const bool is_vector =
        p.columns == 1 && p.a.column_stride == 1 && p.b.row_stride == 1 && p.depth <= kWorkPerStopCheck;
    constexpr std::array kByDepth = {multiply_by_dots<0, T>, multiply_by_dots<1, T>, multiply_by_dots<2, T>,
                                     multiply_by_dots<3, T>, multiply_by_dots<4, T>};
    if (is_vector || p.rows * p.depth * p.columns <= kTiny)
      return kByDepth[p.depth < std::ssize(kByDepth) ? p.depth : 0](p);
  }
  const int64_t first = p.rows <= 2 && p.b.column_stride == 1 ? multiply_few_rows(p) : 0;
  for (int64_t k = 0; k < p.depth; k += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, p.depth - k);
    for (int64_t column = first; column < p.columns; column += 2 * kWideLanes<T>) {
      const int64_t columns = std::min(2 * kWideLanes<T>, p.columns - column);
      columns > kWideLanes<T> ? add_panel<2>(p, k, depth, column, columns)
                              : add_panel<1>(p, k, depth, column, columns);
      stop_point_after_multiply_adds(p.rows * depth * columns * kTileRows);  // A tile may be mostly padding.
    }
  }
}

void multiply_doubles(const WideProduct<double>& product) { multiply_in_panels(product); }
void multiply_32_bits(const WideProduct<uint32_t>& product) { multiply_in_panels(product); }
void multiply_64_bits(const WideProduct<uint64_t>& product) { multiply_in_panels(product); }

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(multiply_doubles);
HWY_EXPORT(multiply_32_bits);
HWY_EXPORT(multiply_64_bits);

template <class T>
void multiply_wide(const WideProduct<T>& product) {
  if constexpr (std::is_same_v<T, double>) {
    HWY_DYNAMIC_DISPATCH(multiply_doubles)(product);
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    HWY_DYNAMIC_DISPATCH(multiply_32_bits)(product);
  } else {
    HWY_DYNAMIC_DISPATCH(multiply_64_bits)(product);
  }
}

template void multiply_wide(const WideProduct<double>&);
template void multiply_wide(const WideProduct<uint32_t>&);
template void multiply_wide(const WideProduct<uint64_t>&);

}  // namespace cuelight::cpu
#endif
