#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/indexing/gather_scatter.h"

// Two views of one axis of a tensor: as what indices pick from, and as what lines of elements run along.

namespace cuelight::cpu {

// An axis of the data, as the step's second input picks from it.
class IndexedAxis {
 public:
  IndexedAxis(const Binding& binding, int64_t axis)
      : axis_(axis),
        size_(binding.input(0).shape[axis]),
        stride_(size_between(binding.input(0).shape, axis + 1, binding.input(0).rank()) *
                static_cast<int64_t>(size_of(binding.input(0).dtype))),
        is_int64_(binding.input(1).dtype == DType::kInt64) {}

  int64_t size() const { return size_; }
  int64_t stride() const { return stride_; }
  int64_t bytes() const { return size_ * stride_; }

  // Moves `offset` by the index at `position`. Fails the run, and returns false, if that is out of range.
  bool follow(const Slice& slice, int64_t position, int64_t& offset) const {
    const int64_t index = is_int64_ ? slice.in<int64_t>(1)[position] : slice.in<int32_t>(1)[position];
    if (index < -size_ || index >= size_) [[unlikely]] {
      fail(slice, position, index);
      return false;
    }
    offset += (index < 0 ? index + size_ : index) * stride_;
    return true;
  }

 private:
  [[gnu::noinline]] void fail(const Slice& slice, int64_t position, int64_t index) const {
    slice.fail(index_out_of_range(index, position, axis_, size_));
  }

  int64_t axis_;
  int64_t size_;
  int64_t stride_;  // In bytes.
  bool is_int64_;
};

// The lines along an axis, numbered in row-major order of the other axes.
struct AxisLines {
  AxisLines(const Shape& shape, int64_t axis) : AxisLines(shape, axis, axis + 1) {}
  // Takes the axes [begin, end) as one.
  AxisLines(const Shape& shape, int64_t begin, int64_t end)
      : length(size_between(shape, begin, end)),
        step(size_between(shape, end, std::ssize(shape))),
        count(size_between(shape, 0, begin) * step) {}

  // Where a line's first element is.
  int64_t start(int64_t line) const { return line / step * length * step + line % step; }
  int64_t per_slice() const { return kElementsPerSlice / std::max<int64_t>(length, 1); }

  int64_t length;
  int64_t step;  // From one element of a line to the next.
  int64_t count;
};

}  // namespace cuelight::cpu
