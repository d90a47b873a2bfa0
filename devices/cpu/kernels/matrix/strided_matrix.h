#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

namespace cuelight::cpu {

// Where the element with this row-major `index` in `shape` lies, under `strides` for at least as many axes.
inline int64_t strided_offset(int64_t index, std::span<const int64_t> shape,
                              std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index > 0; index /= shape[axis]) {
    if (index < shape[axis]) return offset + index * strides[axis];  // Spares a division.
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

// A matrix with any strides, in elements.
template <class T>
struct Strided {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  T& at(int64_t row, int64_t column) const { return data[row * row_stride + column * column_stride]; }
  Strided from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

template <class T = float>
void copy_matrix(Strided<const std::type_identity_t<T>> from, Strided<std::type_identity_t<T>> to,
                 int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) to.at(row, column) = from.at(row, column);
  }
}

// The matrix itself if its rows are contiguous, and otherwise a copy in `staging`.
template <class T>
Rows<const T> contiguous_rows(Strided<const T> matrix, int64_t rows, int64_t columns, T* staging) {
  if (matrix.column_stride == 1) return {matrix.data, matrix.row_stride};
  copy_matrix<T>(matrix, {staging, columns}, rows, columns);
  return {staging, columns};
}

}  // namespace cuelight::cpu
