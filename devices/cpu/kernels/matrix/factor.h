#pragma once

#include <algorithm>
#include <type_traits>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/devices/cpu/kernels/matrix/strided_matrix.h"

// Products for kernels that are written once for float32 and float64. The former runs on gemm.h.

namespace cuelight::cpu {

// Rounds a count of elements up, so that what follows them is aligned.
constexpr int64_t whole_lines(int64_t elements) {
  return round_up(elements, kTensorAlignment / sizeof(float));
}

// Rows that are a power of two apart compete for the same cache sets.
constexpr int64_t in_odd_lines(int64_t floats) { return whole_lines(floats) | whole_lines(1); }

// Packs each [depth, columns] matrix of a constant float32 input. They are packed_size() apart.
inline Result<PackedWeights> pack_matrices(const Binding& binding, size_t input, int64_t depth,
                                           int64_t columns, int64_t row_stride, int64_t column_stride) {
  const std::span<const float> b = binding.constant(input)->values<float>();
  const int64_t matrices = b.empty() ? 0 : std::ssize(b) / (depth * columns);
  const int64_t size = packed_size(depth, columns);
  const std::string recipe =
      fmt::format("panels {} of {}x{} by {},{}", panel_columns(), depth, columns, row_stride, column_stride);
  return binding.pack(recipe, {input}, matrices * size * sizeof(float), [&](std::byte* packed) {
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      pack_panels(b.data() + matrix * depth * columns, row_stride, column_stride, depth, columns, nullptr,
                  reinterpret_cast<float*>(packed) + matrix * size);
    }
  });
}

// The B of products A B, packed.
template <class T>
struct Factor {
  static constexpr bool kIsFast = std::is_same_v<T, float>;

  const T* data = nullptr;
  int64_t depth = 0, columns = 0;

  // In elements.
  static int64_t packed_elements(int64_t depth, int64_t columns) {
    return whole_lines(kIsFast ? packed_size(depth, columns) : depth * columns);
  }

  static Factor pack(Strided<const T> b, int64_t depth, int64_t columns, T* to) {
    if constexpr (kIsFast) {
      pack_panels(b.data, b.row_stride, b.column_stride, depth, columns, nullptr, to);
    } else {
      for_each_chunk(depth, columns, [&](int64_t first, int64_t end) {
        copy_matrix<T>(b.from(first, 0), {to + first * columns, columns}, end - first, columns);
      });
    }
    return {to, depth, columns};
  }

  // C = A B, or with `resume` C += A B.
  void times(Rows<const T> a, Rows<T> c, int64_t rows, bool resume = false) const {
    corner_times(a, c, rows, depth, columns, resume);
  }

  // The same for B's first rows and columns. It may write further columns of C, up to B's last.
  void corner_times(Rows<const T> a, Rows<T> c, int64_t rows, int64_t used_depth, int64_t used_columns,
                    bool resume) const {
    if constexpr (kIsFast) {
      // Where a panel starts depends on the whole depth, so part of it is read one panel at a time.
      const int64_t panel = panel_columns();
      const int64_t step = used_depth == depth ? round_up(used_columns, panel) : panel;
      for (int64_t column = 0; column < used_columns; column += step) {
        multiply(a, data + packed_size(depth, column), c.from(0, column), rows, used_depth,
                 std::min(step, columns - column), {}, resume);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        T* const sums = c.from(row, 0).data;
        if (!resume) std::fill_n(sums, used_columns, T{0});
        stop_point(used_depth * used_columns);
        for_each_index(used_depth, used_columns, [&](int64_t k) {
          const T weight = a.data[row * a.stride + k];
          for (int64_t column = 0; column < used_columns; ++column)
            sums[column] += weight * data[k * columns + column];
        });
      }
    }
  }
};

}  // namespace cuelight::cpu
