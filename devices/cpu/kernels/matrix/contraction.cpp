#include "cuelight/devices/cpu/kernels/matrix/contraction.h"

#include <utility>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/devices/cpu/kernels/matrix/product_pieces.h"
#include "cuelight/devices/cpu/kernels/matrix/wide_product.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/reduction/direct_folds.h"

namespace cuelight::cpu {
namespace {

using ContractedAxes = std::vector<ContractedAxis>;

// Of fewer multiply-adds, a product costs more to set up than to do with plain loops.
constexpr int64_t kSmallestFastProduct = 256;

// Joins axes of which one continues the other in all three tensors.
void merge_axes(ContractedAxes& axes) {
  std::ranges::sort(axes, std::greater{}, [](const ContractedAxis& axis) {
    return std::tuple(axis.result, axis.left, axis.right);
  });
  for (size_t index = axes.size(); index-- > 1;) {
    const ContractedAxis inner = axes[index];
    ContractedAxis& outer = axes[index - 1];
    if (outer.left != inner.left * inner.size || outer.right != inner.right * inner.size ||
        outer.result != inner.result * inner.size)
      continue;
    outer = {outer.size * inner.size, inner.left, inner.right, inner.result};
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(index));
  }
}

// Its steps are in elements: of the left operand, the right one and the result.
struct AxisLoop {
  StridedLoop loop;
  int64_t count = 1;

  AxisLoop(const ContractedAxes& axes, bool are_summed) {
    for (const ContractedAxis& axis : axes) {
      if ((axis.result == 0) != are_summed) continue;
      loop.nest(axis.size, {axis.left, axis.right, axis.result});
      count *= axis.size;
    }
  }

  // Calls body(left, right, result) with the offsets of each index in [begin, end).
  template <class Body>
  void each(int64_t begin, int64_t end, Body body) const {
    const ByteSteps steps = loop.row().steps;
    for (RowCursor row(loop, begin, end); !row.done(); row.advance()) {
      const ByteSteps start{row.offset(0), row.offset(1), row.offset(2)};
      for (int64_t i = 0; i < row.count(); ++i)
        body(start[0] + i * steps[0], start[1] + i * steps[1], start[2] + i * steps[2]);
    }
  }
};

// Signed integers are computed as unsigned ones, which wrap around to the same bits.
template <class T>
Contraction plain_contraction(const ContractedAxes& axes) {
  using Sum = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  const AxisLoop kept(axes, false);
  const AxisLoop summed(axes, true);
  return {kept.count, kElementsPerSlice / summed.count, 0,
          [=](const Contraction::Operands& operands, int64_t begin, int64_t end) {
            const auto* a = reinterpret_cast<const T*>(operands.left);
            const auto* b = reinterpret_cast<const T*>(operands.right);
            if (!b && summed.count == 1) {
              return kept.each(begin, end,
                               [a, y = reinterpret_cast<T*>(operands.result)](
                                   int64_t left, int64_t, int64_t result) { y[result] = a[left]; });
            }
            const auto term = [=](int64_t left, int64_t right) {
              return b ? Sum{a[left]} * b[right] : Sum{a[left]};
            };
            kept.each(begin, end, [&](int64_t left, int64_t right, int64_t result) {
              Sum sum = term(left, right);
              for_each_chunk(summed.count - 1, [&](int64_t first, int64_t stop) {
                summed.each(first + 1, stop + 1,
                            [&](int64_t i, int64_t j, int64_t) { sum += term(left + i, right + j); });
              });
              reinterpret_cast<T*>(operands.result)[result] = static_cast<T>(sum);
            });
          }};
}

// The sums of one operand over one axis, where that or the result's last axis is contiguous.
template <class T>
std::optional<Contraction> direct_sums(const ContractedAxes& axes) {
  const AxisLoop kept(axes, false);
  const AxisLoop summed(axes, true);
  const StridedLoop::Axis across = kept.loop.row();
  const StridedLoop::Axis along = summed.loop.row();
  const bool sums_rows = along.steps[0] == 1;
  if (!summed.loop.outer().empty() || summed.count == 1 || summed.count > kWorkPerStopCheck ||
      across.steps[2] > 1 || (!sums_rows && across.steps[0] != 1))
    return std::nullopt;
  const DirectFolds folds =
      direct_folds(Join::kSum, sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64).value();
  constexpr int64_t kTogether = 256;
  const auto run = [=](const Contraction::Operands& operands, int64_t begin, int64_t end) {
    constexpr int64_t kWidth = sizeof(T);
    std::array<double, kTogether> totals;
    for (RowCursor row(kept.loop, begin, end); !row.done(); row.advance()) {
      for (int64_t at = 0; at < row.count(); at += kTogether) {
        const int64_t count = std::min(kTogether, row.count() - at);
        const std::byte* from = operands.left + (row.offset(0) + at * across.steps[0]) * kWidth;
        sums_rows
            ? folds.each_row({from, count, along.size, across.steps[0] * kWidth, true}, totals.data())
            : folds.each_column({from, along.size, count, along.steps[0] * kWidth, true}, totals.data());
        std::copy_n(totals.begin(), count, reinterpret_cast<T*>(operands.result) + row.offset(2) + at);
      }
    }
  };
  return Contraction{kept.count, std::max(kElementsPerSlice / summed.count, sums_rows ? 1 : kTogether), 0,
                     run};
}

// Takes out the longest axis that exactly these tensors have, or gives one of size 1.
ContractedAxis take_longest(ContractedAxes& axes, bool left, bool right, bool result) {
  const auto length = [&](const ContractedAxis& axis) {
    return (axis.left != 0) == left && (axis.right != 0) == right && (axis.result != 0) == result ? axis.size
                                                                                                  : 0;
  };
  const auto longest = std::ranges::max_element(axes, {}, length);
  if (longest == axes.end() || length(*longest) == 0) return {};
  const ContractedAxis axis = *longest;
  axes.erase(longest);
  return axis;
}

// A matrix product over three of the axes, for each index of the others.
template <class T>
std::optional<Contraction> fast_contraction(ContractedAxes axes) {
  ContractedAxis rows = take_longest(axes, true, false, true);
  ContractedAxis columns = take_longest(axes, false, true, true);
  // The product's columns should be the side that is contiguous in the result.
  const bool swaps = rows.size > 1 && (columns.size == 1 || rows.result < columns.result);
  if (swaps) {
    std::swap(rows, columns);
    std::swap(rows.left, rows.right);
    std::swap(columns.left, columns.right);
    for (ContractedAxis& axis : axes) std::swap(axis.left, axis.right);
  }
  const ContractedAxis depth = take_longest(axes, true, true, false);
  if (columns.size == 1 || depth.size < ceil_div(kSmallestFastProduct, rows.size * columns.size))
    return std::nullopt;

  const AxisLoop batch(axes, false);
  const AxisLoop summed(axes, true);
  const int64_t whole_depth = depth.size * summed.count;
  const Blocking blocking = block_product(rows.size, whole_depth, columns.size, batch.count);
  const bool is_direct = columns.result == 1;
  const int64_t staging_at = std::is_same_v<T, float> ? piece_floats(depth.left) : 0;
  const auto run = [=](const Contraction::Operands& operands, int64_t begin, int64_t end) {
    const auto* left = reinterpret_cast<const T*>(swaps ? operands.right : operands.left);
    const auto* right = reinterpret_cast<const T*>(swaps ? operands.left : operands.right);
    auto* scratch = reinterpret_cast<T*>(operands.scratch);
    for (int64_t part = begin; part < end; ++part) {
      const RowCursor at(batch.loop, part / blocking.count(), batch.count);
      const Blocking::Block block = blocking.block(part % blocking.count());
      const auto y =
          Strided<T>{reinterpret_cast<T*>(operands.result) + at.offset(2), rows.result, columns.result}.from(
              block.row, block.column);
      const Rows<T> sums =
          is_direct ? Rows<T>{y.data, y.row_stride} : Rows<T>{scratch + staging_at, block.columns};
      bool resumes = false;
      summed.each(0, summed.count, [&](int64_t i, int64_t j, int64_t) {
        stop_point(block.rows * block.columns + depth.size);
        const Strided<const T> a{left + at.offset(0) + i, rows.left, depth.left};
        const Strided<const T> b{right + at.offset(1) + j, depth.right, columns.right};
        if constexpr (std::is_same_v<T, float>) {
          multiply_in_pieces(a.from(block.row, 0), b.from(0, block.column), sums,
                             {block.rows, depth.size, block.columns}, {}, scratch, resumes);
        } else {
          multiply_wide<T>({a.from(block.row, 0), b.from(0, block.column), sums, block.rows, depth.size,
                            block.columns, resumes});
        }
        resumes = true;
      });
      if (!is_direct) copy_matrix<T>({sums.data, sums.stride}, y, block.rows, block.columns);
    }
  };
  return Contraction{
      batch.count * blocking.count(),
      blocking.count() > 1 ? 1 : products_per_slice(rows.size, whole_depth, columns.size),
      (staging_at + (is_direct ? 0 : blocking.block_rows * blocking.block_columns)) * sizeof(T), run};
}

template <class T>
Contraction contraction_of(const ContractedAxes& axes, int operands) {
  const bool has_left = std::ranges::any_of(axes, [](const ContractedAxis& axis) { return axis.left != 0; });
  const bool has_right =
      std::ranges::any_of(axes, [](const ContractedAxis& axis) { return axis.right != 0; });
  std::optional<Contraction> fast;
  if constexpr (sizeof(T) >= 4) {
    if (has_left && has_right) fast = fast_contraction<T>(axes);
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (operands == 1) fast = direct_sums<T>(axes);
  }
  if (fast) return std::move(*fast);
  return plain_contraction<T>(axes);
}

}  // namespace

Contraction make_contraction(DType dtype, std::vector<ContractedAxis> axes, int operands) {
  merge_axes(axes);
  if (dtype == DType::kFloat32) return contraction_of<float>(axes, operands);
  if (dtype == DType::kFloat64) return contraction_of<double>(axes, operands);
  return visit_width(dtype, [&]<class T>(T) { return contraction_of<T>(axes, operands); });
}

}  // namespace cuelight::cpu
