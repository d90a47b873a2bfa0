#include "cuelight/devices/cpu/kernels/normalization/lanes.h"

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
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
  }

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }

  void run(const Slice& slice, int64_t lane, const LaneFunction& function) const {
    const std::span values(reinterpret_cast<double*>(slice.scratch), length_);
    const RowCursor start(across_, lane, lane + 1);
    const auto each = [&](auto body) {
      for_each_chunk(length_, [&](int64_t begin, int64_t end) {
        for (RowCursor row(along_, begin, end); !row.done(); row.advance()) {
          for (int64_t index = 0; index < row.count(); ++index) {
            body(values[row.position() + index], [&](size_t input) {
              return start.offset(input) + row.offset(input) + index * along_.row().steps[input];
            });
          }
        }
      });
    };
    each([&](double& value, auto offset) { value = read(slice, 0, offset(0)); });
    function(slice, lane, values);
    each([&](double value, auto offset) {
      if (types_[1]) value *= read(slice, 1, offset(1));
      if (types_[2]) value += read(slice, 2, offset(2));
      if (y_ == DType::kFloat64) {
        slice.out<double>(0)[offset(0)] = value;
      } else {
        slice.out<float>(0)[offset(0)] = static_cast<float>(value);
      }
    });
  }

 private:
  double read(const Slice& slice, size_t input, int64_t index) const {
    return real_at(slice.in<std::byte>(input), *types_[input], index);
  }

  std::array<std::optional<DType>, 3> types_;
  DType y_;
  StridedLoop across_, along_;
  int64_t count_ = 1, length_ = 1;
};

}  // namespace

Kernel lanes_kernel(const Binding& binding, const Lanes& lanes, LaneFunction function) {
  const LaneWalk walk(binding, lanes);
  const auto body = [walk, function = std::move(function)](const Slice& slice, int64_t lane) {
    walk.run(slice, lane, function);
  };
  return over_indices(walk.count(), kElementsPerSlice / 4 / (walk.length() + 1), body)
      .with_scratch(walk.length() * sizeof(double));
}

Statistic::Statistic(const Binding& binding, size_t output) : output_(output) {
  if (binding.has_output(output)) dtype_ = binding.output(output).dtype;
}

void Statistic::write(const Slice& slice, int64_t index, double value) const {
  if (dtype_) narrower<double> (*dtype_)(&value, slice.out<std::byte>(output_) + index * size_of(*dtype_), 1);
}

Moments centre(std::span<double> values, bool centres) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  // The second pass takes away what rounding left of a large mean.
  for (int pass = 0; centres && pass < 2; ++pass) {
    double sum = 0;
    for_each_value(values, [&](double value) { sum += value; });
    const double rest = sum / count;
    for_each_value(values, [=](double& value) { value -= rest; });
    mean += rest;
    if (!std::isfinite(rest)) break;
  }
  double squares = 0;
  for_each_value(values, [&](double value) { squares += value * value; });
  return {mean, squares / count};
}

void divide_all(std::span<double> values, double divisor) {
  for_each_value(values, [=](double& value) { value /= divisor; });
}

void softmax_of(std::span<double> values, bool logarithm) {
  double largest = -HUGE_VAL;
  for_each_value(values, [&](double value) { largest = larger(largest, value); });
  double sum = 0;
  for_each_value(values, [&](double& value) {
    const double power = std::exp(value - largest);
    value = logarithm ? value - largest : power;
    sum += power;
  });
  if (!logarithm) return divide_all(values, sum);
  for_each_value(values, [log_sum = std::log(sum)](double& value) { value -= log_sum; });
}

}  // namespace cuelight::cpu
