#include "cuelight/devices/cpu/kernels/normalization/lanes.h"

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/elementary.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

// Calls body(value, element) for elements that are `step` apart. The compiler vectorises a step of 1.
template <class T, class Body>
void along_run(std::span<double> values, T* elements, int64_t step, Body body) {
  for (int64_t at = 0; at < std::ssize(values); ++at) body(values[at], elements[at * step]);
}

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
        for (RowCursor row(along_, begin, end); !row.done(); row.advance())
          body(row, values.subspan(row.position(), row.count()));
      });
    };
    // Calls change(value, element) with the input's element for each value.
    const auto with_input = [&](size_t input, const RowCursor& row, std::span<double> run, auto change) {
      const int64_t offset = start.offset(input) + row.offset(input);
      const int64_t step = along_.row().steps[input];
      if (types_[input] == DType::kFloat64)
        return along_run(run, slice.in<double>(input) + offset, step, change);
      along_run(run, slice.in<float>(input) + offset, step, change);
    };
    each([&](const RowCursor& row, std::span<double> run) {
      with_input(0, row, run, [](double& value, double x) { value = x; });
    });
    function(slice, lane, values);
    each([&](const RowCursor& row, std::span<double> run) {
      if (types_[1]) with_input(1, row, run, [](double& value, double scale) { value *= scale; });
      if (types_[2]) with_input(2, row, run, [](double& value, double bias) { value += bias; });
      const int64_t offset = start.offset(0) + row.offset(0);
      const auto write = []<class T>(double value, T& y) { y = static_cast<T>(value); };
      if (y_ == DType::kFloat64)
        return along_run(run, slice.out<double>(0) + offset, along_.row().steps[0], write);
      along_run(run, slice.out<float>(0) + offset, along_.row().steps[0], write);
    });
  }

 private:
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
    const double rest = sum_of(values, [](double value) { return value; }) / count;
    for_each_value(values, [=](double& value) { value -= rest; });
    mean += rest;
    if (!std::isfinite(rest)) break;
  }
  return {mean, sum_of(values, [](double value) { return value * value; }) / count};
}

void divide_all(std::span<double> values, double divisor) {
  for_each_value(values, [=](double& value) { value /= divisor; });
}

void softmax_of(std::span<double> values, bool logarithm) {
  double largest = -HUGE_VAL;
  for_each_value(values, [&](double value) { largest = larger(largest, value); });
  const ConvertRun exponential = elementary_function("Exp", DType::kFloat64);
  double sum = 0;
  WideChunk<double> powers;
  for_each_index(ceil_div(std::ssize(values), kWideChunk), kWideChunk, [&](int64_t chunk) {
    const std::span part =
        values.subspan(chunk * kWideChunk, std::min(kWideChunk, std::ssize(values) - chunk * kWideChunk));
    for (double& value : part) value -= largest;
    exponential(part.data(), powers.data(), std::ssize(part));
    sum += sum_of(std::span(powers).first(part.size()), [](double power) { return power; });
    if (!logarithm) std::copy_n(powers.begin(), part.size(), part.begin());
  });
  if (!logarithm) return divide_all(values, sum);
  for_each_value(values, [log_sum = std::log(sum)](double& value) { value -= log_sum; });
}

}  // namespace cuelight::cpu
