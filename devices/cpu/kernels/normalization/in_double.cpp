#include "cuelight/devices/cpu/kernels/normalization/in_double.h"

#include <cmath>
#include <numeric>

#include "cuelight/devices/cpu/kernels/normalization/lanes.h"

namespace cuelight::cpu {

Kernel softmax_in_double(const Binding& binding, const Shape& shape, bool logarithm) {
  return lanes_kernel(binding, {shape, {1}}, [=](const Slice&, int64_t, std::span<double> values) {
    softmax_of(values, logarithm);
  });
}

Kernel layer_norm_in_double(const Binding& binding, LayerNormForm form) {
  Lanes lanes{binding.input(0).shape, Shape(binding.input(0).rank() - form.axis), binding.input(1).shape};
  std::iota(lanes.axes.begin(), lanes.axes.end(), form.axis);
  if (binding.has_input(2)) lanes.bias = binding.input(2).shape;
  const bool centres = binding.node().op != "RMSNormalization";
  const Statistic mean(binding, 1);
  const Statistic inverse_deviation(binding, 2);
  return lanes_kernel(binding, lanes, [=](const Slice& slice, int64_t lane, std::span<double> values) {
    const Moments moments = centre(values, centres);
    const double deviation = std::sqrt(moments.variance + form.epsilon);
    divide_all(values, deviation);
    mean.write(slice, lane, moments.mean);
    inverse_deviation.write(slice, lane, 1 / deviation);
  });
}

}  // namespace cuelight::cpu
