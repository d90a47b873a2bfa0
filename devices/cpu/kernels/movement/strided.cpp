#include "cuelight/devices/cpu/kernels/movement/strided.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

const std::byte* source_of(const Slice& slice, size_t source) {
  return source == RowPass::kOutput ? slice.out<std::byte>(0) : slice.in<std::byte>(source);
}

void run_pass(const RowPass& pass, int64_t width, const Slice& slice, int64_t begin, int64_t end) {
  const std::array sources = {source_of(slice, pass.sources[0]) + pass.start,
                              source_of(slice, pass.sources[1]), source_of(slice, pass.sources[2])};
  StridedRow row{.steps = pass.loop.row().steps, .parameters = pass.parameters};
  for (RowCursor cursor(pass.loop, begin, end); !cursor.done(); cursor.advance()) {
    row.count = cursor.count();
    row.out = slice.out<std::byte>(0) + cursor.position() * width;
    for (size_t input = 0; input < sources.size(); ++input)
      row.in[input] = sources[input] + cursor.offset(input);
    if (const char* fault = pass.function(row)) [[unlikely]] {
      return slice.fail(fault);
    }
  }
}

// For a step that is one row of one slice, where setting up a loop would take longer than the work.
Kernel single_row_kernel(const RowPass& pass) {
  return {.run = [function = pass.function, row = pass.loop.row(), sources = pass.sources, start = pass.start,
                  parameters = pass.parameters](const Slice& slice) {
    const char* fault = function({row.size,
                                  slice.out<std::byte>(0),
                                  {slice.in<std::byte>(sources[0]) + start, slice.in<std::byte>(sources[1]),
                                   slice.in<std::byte>(sources[2])},
                                  row.steps,
                                  parameters});
    if (fault) [[unlikely]] {
      slice.fail(fault);
    }
  }};
}

template <class T>
const char* copy_elements(const StridedRow& shared) {
  const StridedRow row = shared;  // Stores cannot change a copy, so it stays in registers.
  if (row.steps[0] == sizeof(T)) {
    std::memcpy(row.out, row.in[0], row.count * sizeof(T));
  } else if (row.steps[0] == 0) {
    T value;
    std::memcpy(&value, row.in[0], sizeof(T));
    for (int64_t index = 0; index < row.count; ++index)
      std::memcpy(row.out + index * sizeof(T), &value, sizeof(T));
  } else {
    for (int64_t index = 0; index < row.count; ++index) {
      std::memcpy(row.out + index * sizeof(T), row.in[0] + index * row.steps[0], sizeof(T));
    }
  }
  return nullptr;
}

template <class T>
void copy_grid_of(std::byte* to, int64_t to_row, const std::byte* from, GridSteps steps, int64_t rows,
                  int64_t columns) {
  constexpr int64_t kMostByColumns = 8;  // Longer rows repay a loop of their own.
  if (columns > kMostByColumns) {
    for (int64_t row = 0; row < rows; ++row)
      copy_elements<T>({columns, to + row * to_row, {from + row * steps.row}, {steps.column}});
    return;
  }
  for (int64_t column = 0; column < columns; ++column, to += sizeof(T), from += steps.column) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(to + row * to_row, from + row * steps.row, sizeof(T));
  }
}

// A pass that takes short rows many at a time, since a call for each would cost more than its work. The
// inputs that are not dense across those rows are copied together first.
class BatchedPass {
 public:
  BatchedPass(const Binding& binding, RowPass pass)
      : pass_(std::move(pass)),
        width_(static_cast<int64_t>(size_of(binding.output(0).dtype))),
        is_copy_(pass_.function == copy_row(binding.output(0).dtype)) {
    for (size_t input = 0; input < widths_.size(); ++input) {
      const size_t source = pass_.sources[input];
      widths_[input] =
          source == RowPass::kOutput ? width_ : static_cast<int64_t>(size_of(binding.input(source).dtype));
    }
    if (pass_.loop.row().size >= (is_copy_ ? kBatchElements : kShortRow)) return;
    for (const StridedLoop::Axis& axis : pass_.loop.outer()) rows_.nest(axis.size, axis.steps);
    if (rows_.row().size >= kSmallGroup) return;
    for (const StridedLoop::Axis& axis : rows_.outer()) groups_.nest(axis.size, axis.steps);
  }

  void run(const Slice& slice, int64_t begin, int64_t end) const {
    const int64_t columns = pass_.loop.row().size;
    const int64_t first = ceil_div(begin, columns);
    const int64_t stop = end / columns;
    if (rows_.row().size == 1 || first >= stop) return run_pass(pass_, width_, slice, begin, end);
    run_pass(pass_, width_, slice, begin, first * columns);
    is_copy_ ? copy_whole_rows(slice, first, stop) : run_whole_rows(slice, first, stop);
    run_pass(pass_, width_, slice, stop * columns, end);
  }

 private:
  static constexpr int64_t kShortRow = 64;
  static constexpr int64_t kSmallGroup = 8;
  static constexpr int64_t kBatchElements = 512;  // The copies of all inputs stay in the first-level cache.

  void copy_whole_rows(const Slice& slice, int64_t first, int64_t stop) const {
    const int64_t columns = pass_.loop.row().size;
    const int64_t bytes = columns * width_;
    const std::byte* from = source_of(slice, pass_.sources[0]) + pass_.start;
    std::byte* to = slice.out<std::byte>(0);
    const auto copy_runs = [&](int64_t begin, int64_t end) {
      for (RowCursor cursor(rows_, begin, end); !cursor.done(); cursor.advance())
        copy_grid(to + cursor.position() * bytes, bytes, from + cursor.offset(0), steps_of(0), cursor.count(),
                  columns, width_);
    };
    const int64_t size = rows_.row().size;
    if (groups_.row().size == 1 || ceil_div(first, size) >= stop / size) return copy_runs(first, stop);
    // Each copy takes one row of many groups.
    copy_runs(first, round_up(first, size));
    for (RowCursor cursor(groups_, ceil_div(first, size), stop / size); !cursor.done(); cursor.advance()) {
      for (int64_t row = 0; row < size; ++row) {
        copy_grid(to + (cursor.position() * size + row) * bytes, size * bytes,
                  from + cursor.offset(0) + row * steps_of(0).row,
                  {groups_.row().steps[0], steps_of(0).column}, cursor.count(), columns, width_);
      }
    }
    copy_runs(stop / size * size, stop);
  }

  void run_whole_rows(const Slice& slice, int64_t first, int64_t stop) const {
    const int64_t columns = pass_.loop.row().size;
    const int64_t batch = kBatchElements / columns;
    const std::array sources = {source_of(slice, pass_.sources[0]) + pass_.start,
                                source_of(slice, pass_.sources[1]), source_of(slice, pass_.sources[2])};
    alignas(64) std::array<std::array<std::byte, kBatchElements * sizeof(uint64_t)>, 3> copies;
    StridedRow row{.parameters = pass_.parameters};
    for (RowCursor cursor(rows_, first, stop); !cursor.done(); cursor.advance()) {
      for (int64_t done = 0; done < cursor.count(); done += batch) {
        const int64_t rows = std::min(batch, cursor.count() - done);
        row.count = rows * columns;
        row.out = slice.out<std::byte>(0) + (cursor.position() + done) * columns * width_;
        for (size_t input = 0; input < sources.size(); ++input) {
          const GridSteps steps = steps_of(input);
          row.in[input] = sources[input] + cursor.offset(input) + done * steps.row;
          row.steps[input] = steps.column;
          if (steps.row == steps.column * columns) continue;
          const int64_t width = widths_[input];
          // Rows that repeat are still there from the batch before.
          if (done == 0 || steps.row != 0)
            copy_grid(copies[input].data(), columns * width, row.in[input], steps, rows, columns, width);
          row.in[input] = copies[input].data();
          row.steps[input] = width;
        }
        if (const char* fault = pass_.function(row)) [[unlikely]] {
          return slice.fail(fault);
        }
      }
    }
  }

  GridSteps steps_of(size_t input) const { return {rows_.row().steps[input], pass_.loop.row().steps[input]}; }

  RowPass pass_;
  int64_t width_;
  bool is_copy_;
  ByteSteps widths_{};
  StridedLoop rows_;    // Empty unless they are short.
  StridedLoop groups_;  // Likewise, for the runs of rows along the next axis.
};

}  // namespace

void copy_grid(std::byte* to, int64_t to_row, const std::byte* from, GridSteps steps, int64_t rows,
               int64_t columns, int64_t width) {
  if (steps.column == width) {
    for (; width < 8 && columns % 2 == 0; columns /= 2) steps.column = width *= 2;
  }
  if (width == 1) return copy_grid_of<uint8_t>(to, to_row, from, steps, rows, columns);
  if (width == 2) return copy_grid_of<uint16_t>(to, to_row, from, steps, rows, columns);
  if (width == 4) return copy_grid_of<uint32_t>(to, to_row, from, steps, rows, columns);
  copy_grid_of<uint64_t>(to, to_row, from, steps, rows, columns);
}

void StridedLoop::nest(int64_t size, const ByteSteps& steps) {
  if (size == 1) return;
  const bool merges = std::equal(steps.begin(), steps.end(), row_.steps.begin(),
                                 [&](int64_t inner, int64_t outer) { return inner * size == outer; });
  if (!merges && row_.size > 1) outer_.push_back(row_);
  row_ = {merges ? row_.size * size : size, steps};
}

RowCursor::RowCursor(const StridedLoop& loop, int64_t begin, int64_t end)
    : loop_(loop),
      position_(begin),
      end_(end),
      column_(begin % loop.row().size),
      count_(std::min(loop.row().size - column_, end - begin)) {
  int64_t rows = begin / loop.row().size;
  for (size_t index = loop.outer().size(); index-- > 0;) {
    const StridedLoop::Axis& axis = loop.outer()[index];
    indices_[index] = rows % axis.size;
    rows /= axis.size;
    for (size_t input = 0; input < offsets_.size(); ++input)
      offsets_[input] += indices_[index] * axis.steps[input];
  }
}

void RowCursor::advance() {
  position_ += count_;
  column_ = 0;
  count_ = std::min(loop_.row().size, end_ - position_);
  for (size_t index = loop_.outer().size(); index-- > 0;) {
    const StridedLoop::Axis& axis = loop_.outer()[index];
    const bool wraps = indices_[index] + 1 == axis.size;
    const int64_t move = wraps ? -indices_[index] : 1;
    indices_[index] += move;
    for (size_t input = 0; input < offsets_.size(); ++input) offsets_[input] += move * axis.steps[input];
    if (!wraps) break;
  }
}

RowPass broadcast_pass(const Binding& binding, RowFunction function, std::initializer_list<size_t> sources) {
  const TensorType& output = binding.output(0);
  RowPass pass{.function = function};
  std::copy(sources.begin(), sources.end(), pass.sources.begin());

  // Most steps broadcast nothing but scalars, and are one row in any layout.
  std::array<const TensorType*, 3> types{};
  ByteSteps widths{};
  bool is_one_row = true;
  for (size_t index = 0; index < sources.size(); ++index) {
    types[index] = pass.sources[index] == RowPass::kOutput ? &output : &binding.input(pass.sources[index]);
    const int64_t size = types[index]->size();
    widths[index] = size == 1 ? 0 : static_cast<int64_t>(size_of(types[index]->dtype));
    is_one_row = is_one_row && (size == 1 || size == output.size());
  }
  if (is_one_row) {
    pass.loop.nest(output.size(), widths);
    return pass;
  }

  const Shape shape = storage_shape(output.shape, binding.layout(), output.rank());
  std::array<Shape, 3> strides;
  for (size_t index = 0; index < sources.size(); ++index) {
    strides[index] =
        broadcast_strides(storage_shape(types[index]->shape, binding.layout(), output.rank()), shape);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ByteSteps steps{};
    for (size_t index = 0; index < sources.size(); ++index)
      steps[index] = strides[index][axis] * widths[index];
    pass.loop.nest(shape[axis], steps);
  }
  return pass;
}

Kernel pass_kernel(const Binding& binding, RowPass pass) {
  if (pass.loop.outer().empty() && pass.loop.row().size <= kElementsPerSlice) return single_row_kernel(pass);
  return passes_kernel(binding, {std::move(pass)});
}

Kernel passes_kernel(const Binding& binding, std::vector<RowPass> passes) {
  std::vector<BatchedPass> batched;
  batched.reserve(passes.size());
  for (RowPass& pass : passes) batched.emplace_back(binding, std::move(pass));
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [batched = std::move(batched)](const Slice& slice, int64_t begin, int64_t end) {
                      for (const BatchedPass& pass : batched) {
                        if (&pass != batched.data()) stop_point(end - begin);
                        pass.run(slice, begin, end);
                      }
                    });
}

RowFunction copy_row(DType dtype) {
  return visit_width(dtype, []<class T>(T) -> RowFunction { return copy_elements<T>; });
}

Kernel fill_kernel(const TensorType& output, ElementBytes value) {
  return over_range(output.size(), kElementsPerSlice,
                    [value, copy = copy_row(output.dtype), width = size_of(output.dtype)](
                        const Slice& slice, int64_t begin, int64_t end) {
                      fill_row(copy, slice.out<std::byte>(0) + begin * width, value.bytes.data(),
                               end - begin);
                    });
}

Shape byte_strides(const TensorType& type) {
  Shape strides = strides_of(type.shape);
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(size_of(type.dtype));
  return strides;
}

}  // namespace cuelight::cpu
