#pragma once

#include <array>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"

// One loop over up to three strided inputs and a dense output, which elementwise kernels, copies and
// reductions share. Only the work on a row is compiled for each operator and type.

namespace cuelight::cpu {

// In bytes, for each input.
using ByteSteps = std::array<int64_t, 3>;

// The axes of a loop, without those of size 1, and with neighbours merged wherever all steps allow it.
class StridedLoop {
 public:
  struct Axis {
    int64_t size = 1;
    ByteSteps steps{};
  };

  // Adds an axis inside those added so far. It may not be empty.
  void nest(int64_t size, const ByteSteps& steps);

  // The innermost axis.
  const Axis& row() const { return row_; }
  const std::vector<Axis>& outer() const { return outer_; }

 private:
  std::vector<Axis> outer_;
  Axis row_;
};

// Walks the elements [begin, end) of a loop in row-major order, a row or part of one at a time.
class RowCursor {
 public:
  RowCursor(const StridedLoop& loop, int64_t begin, int64_t end);

  bool done() const { return position_ == end_; }
  void advance();

  int64_t position() const { return position_; }
  int64_t count() const { return count_; }
  // Of the element at position().
  int64_t offset(size_t input) const { return offsets_[input] + column_ * loop_.row().steps[input]; }

 private:
  const StridedLoop& loop_;
  int64_t position_;
  int64_t end_;
  int64_t column_;
  int64_t count_;
  ByteSteps offsets_{};
  std::array<int64_t, 2 * kMaxRank> indices_;  // Tile has two axes for each of its input's.
};

struct StridedRow {
  int64_t count;
  std::byte* out;  // May be where an input is, if that input is dense too.
  std::array<const std::byte*, 3> in;
  ByteSteps steps;
  std::array<float, 2> parameters;

  template <class T>
  const T& read(size_t input, int64_t index) const {
    return *reinterpret_cast<const T*>(in[input] + index * steps[input]);
  }
};

// Returns null, or why the run fails.
using RowFunction = const char* (*)(const StridedRow&);

// One sweep over a step's first output.
struct RowPass {
  static constexpr size_t kOutput = SIZE_MAX;  // As a source: what earlier passes wrote.

  RowFunction function = nullptr;
  StridedLoop loop;
  std::array<size_t, 3> sources{};  // The step's inputs.
  int64_t start = 0;                // Where the first source starts, in bytes.
  std::array<float, 2> parameters{};
};

// A pass that reads `sources`, each broadcast to the output in the step's layout.
RowPass broadcast_pass(const Binding& binding, RowFunction function, std::initializer_list<size_t> sources);

Kernel pass_kernel(const Binding& binding, RowPass pass);
// Each slice runs all the passes over its part of the output, while that is in the cache.
Kernel passes_kernel(const Binding& binding, std::vector<RowPass> passes);

// Copies the first input.
RowFunction copy_row(DType dtype);
// Writes `count` copies of the element at `value`, by a function from copy_row.
inline void fill_row(RowFunction copy, std::byte* out, const std::byte* value, int64_t count) {
  copy({.count = count, .out = out, .in = {value}});
}
// In bytes.
struct GridSteps {
  int64_t row, column;
};
// Copies `rows` rows of `columns` elements of `width` bytes, to contiguous rows that are `to_row` bytes
// apart.
void copy_grid(std::byte* to, int64_t to_row, const std::byte* from, GridSteps steps, int64_t rows,
               int64_t columns, int64_t width);
// Sets every element of the first output.
Kernel fill_kernel(const TensorType& output, ElementBytes value);

Shape byte_strides(const TensorType& type);

// Calls body(row, first, stop) for the columns [first, stop) of each row that the elements [begin, end)
// touch.
template <class Body>
void for_each_row_part(int64_t begin, int64_t end, int64_t columns, Body body) {
  for (int64_t row = begin / columns; row * columns < end; ++row) {
    body(row, std::max<int64_t>(begin - row * columns, 0), std::min(end - row * columns, columns));
  }
}

}  // namespace cuelight::cpu
