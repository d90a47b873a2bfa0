#include "cuelight/devices/cpu/kernels/normalization/lanes.h"

#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/normalization/lane_loops.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

// The steps of its loops are in elements, of x and y, the scale and the bias.
class LaneWalk {
 public:
  LaneWalk(const Binding& binding, const Lanes& lanes) : y_(binding.output(0).dtype) {
    for (size_t input = 0; input < types_.size(); ++input) {
      if (binding.has_input(input)) types_[input] = binding.input(input).dtype;
    }
    const Shape x = strides_of(lanes.shape);
    const Shape scale = broadcast_strides(lanes.scale, lanes.shape);
    const Shape bias = broadcast_strides(lanes.bias, lanes.shape);
    for (int64_t axis = 0; axis < std::ssize(x); ++axis) {
      const bool is_along = std::ranges::count(lanes.axes, axis) > 0;
      (is_along ? length_ : count_) *= lanes.shape[axis];
      if (lanes.shape[axis] > 0)
        (is_along ? along_ : across_).nest(lanes.shape[axis], {x[axis], scale[axis], bias[axis]});
    }
    // The width sets the order of the sums, so it may not depend on how many lanes a batch has.
    constexpr int64_t kShortLane = 160;
    constexpr int64_t kCachedLane = 2048;
    const bool shares_cache_lines = along_.row().steps[0] >= kLanesTogether / 4;
    width_ = length_ <= (shares_cache_lines ? kCachedLane : kShortLane) ? kLanesTogether : 1;
  }

  int64_t blocks() const { return ceil_div(count_, width_); }
  int64_t block_size() const { return length_ * width_; }

  void run(const Slice& slice, int64_t index, const LaneFunction& function) const {
    const LaneBlock block{std::span(reinterpret_cast<double*>(slice.scratch), block_size()), width_,
                          index * width_, std::min(width_, count_ - index * width_)};
    if (block.count < width_) std::ranges::fill(block.values, 0);
    for_each_grid(block, [&](const Place& place) { read(slice, 0, LaneRead::kCopy, place); });
    function(slice, block);
    for_each_grid(block, [&](const Place& place) {
      if (types_[1]) read(slice, 1, LaneRead::kMultiply, place);
      if (types_[2]) read(slice, 2, LaneRead::kAdd, place);
      loops_.write(grid_of(place, 0), y_, slice.out<std::byte>(0));
    });
  }

 private:
  // Some positions of some lanes.
  struct Place {
    double* values;
    const RowCursor& lanes;
    const RowCursor& positions;
  };

  template <class Body>
  void for_each_grid(const LaneBlock& block, Body body) const {
    for (RowCursor lanes(across_, block.first, block.first + block.count); !lanes.done(); lanes.advance()) {
      double* values = block.values.data() + (lanes.position() - block.first);
      for_each_chunk(length_, [&](int64_t begin, int64_t end) {
        for (RowCursor positions(along_, begin, end); !positions.done(); positions.advance())
          body(Place{values + positions.position() * width_, lanes, positions});
      });
    }
  }

  LaneGrid grid_of(const Place& place, size_t input) const {
    const int64_t first = place.lanes.offset(input) + place.positions.offset(input);
    const int64_t along = along_.row().steps[input];
    if (width_ == 1) return {place.values, 1, place.positions.count(), first, 0, along};
    return {place.values, place.positions.count(),   place.lanes.count(), first,
            along,        across_.row().steps[input]};
  }

  void read(const Slice& slice, size_t input, LaneRead how, const Place& place) const {
    loops_.read(grid_of(place, input), types_[input].value_or(y_), slice.in<std::byte>(input), how);
  }

  std::array<std::optional<DType>, 3> types_;
  DType y_;
  StridedLoop across_, along_;
  int64_t count_ = 1, length_ = 1, width_;
  LaneLoops loops_ = lane_loops();
};

}  // namespace

Kernel lanes_kernel(const Binding& binding, const Lanes& lanes, LaneFunction function) {
  const LaneWalk walk(binding, lanes);
  const auto body = [walk, function = std::move(function)](const Slice& slice, int64_t block) {
    walk.run(slice, block, function);
  };
  return over_indices(walk.blocks(), kElementsPerSlice / 2 / (walk.block_size() + kLanesTogether), body)
      .with_scratch(walk.block_size() * sizeof(double));
}

Statistic::Statistic(const Binding& binding, size_t output) : output_(output) {
  if (binding.has_output(output)) dtype_ = binding.output(output).dtype;
}

void Statistic::write(const Slice& slice, int64_t index, double value) const {
  if (dtype_) narrower<double> (*dtype_)(&value, slice.out<std::byte>(output_) + index * size_of(*dtype_), 1);
}

}  // namespace cuelight::cpu
