#include "cuelight/runtime/ops/microsoft/qlinear.h"

#include <cmath>
#include <limits>

#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/pooling/byte_pooling.h"
#include "cuelight/devices/cpu/kernels/quantized/scale_inputs.h"
#include "cuelight/runtime/ops/common/channels_first.h"

// These round where ONNX Runtime's kernels for x86-64 do, as one step of an 8-bit result is a large
// difference.

namespace cuelight::cpu {
namespace {

Result<Kernel> make_byte_lookup(const Binding& binding) {
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [](const Slice& slice, int64_t begin, int64_t end) {
                      look_up_bytes(slice.in<uint8_t>(0) + begin, slice.in<uint8_t>(1), end - begin,
                                    slice.out<uint8_t>(0) + begin);
                    });
}

// Whether an input repeats along the last axis on which the output has several elements.
bool repeats_innermost(const Shape& input, const Shape& output) {
  const Shape strides = broadcast_strides(input, output);
  for (size_t axis = output.size(); axis-- > 0;) {
    if (output[axis] > 1) return strides[axis] == 0;
  }
  return true;
}

template <auto combine>
Result<Kernel> make_qlinear_arithmetic(const Binding& binding) {
  // The operands of a sum are rounded differently, and one that repeats counts as the second.
  const bool swaps =
      combine == add_quantized && repeats_innermost(binding.input(0).shape, binding.output(0).shape);
  const size_t first = swaps ? 3 : 0;
  const size_t second = swaps ? 0 : 3;
  const ScaleInputs a_scale(binding, first + 1);
  const ScaleInputs b_scale(binding, second + 1);
  const ScaleInputs y_scale(binding, 6);
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [=, range = range_of(binding.output(0).dtype),
                     loop = broadcast_pass(binding, nullptr, {first, second}).loop](
                        const Slice& slice, int64_t begin, int64_t end) {
                      QuantizedRun a{nullptr, loop.row().steps[0] == 0, a_scale.read(slice)};
                      QuantizedRun b{nullptr, loop.row().steps[1] == 0, b_scale.read(slice)};
                      const Quantization y = y_scale.read(slice);
                      for (RowCursor cursor(loop, begin, end); !cursor.done(); cursor.advance()) {
                        a.bytes = slice.in<uint8_t>(first) + cursor.offset(0);
                        b.bytes = slice.in<uint8_t>(second) + cursor.offset(1);
                        combine(a, b, y, range, cursor.count(), slice.out<uint8_t>(0) + cursor.position());
                      }
                    });
}

// The weight of an element, by the steps that it is below the greatest of a line of `length`.
std::array<float, 256> softmax_weights(double scale, int64_t length) {
  // ONNX Runtime gives the greatest this logarithm, which decides how the weights round. A power of two then
  // takes them down to where no product overflows.
  const double top = std::log(double{std::numeric_limits<float>::max() / static_cast<float>(length)}) - 5;
  std::array<float, 256> weights;
  for (size_t steps = 0; steps < weights.size(); ++steps)
    weights[steps] = static_cast<float>(0x1p-80 * std::exp(top - static_cast<double>(steps) * scale));
  return weights;
}

Result<Kernel> make_qlinear_softmax(const Binding& binding) {
  CUELIGHT_ASSIGN(const QLinearSoftmaxAxes axes, qlinear_softmax_axes(binding));
  const AxisLines lines(binding.input(0).shape, axes.begin, axes.end);
  const IntegerRange range = range_of(binding.input(0).dtype);
  const ScaleInputs x_scale(binding, 1);
  const ScaleInputs y_scale(binding, 3);
  return over_range(lines.count, lines.per_slice(), [=](const Slice& slice, int64_t begin, int64_t end) {
    const std::array<float, 256> weights = softmax_weights(x_scale.read(slice).scale, lines.length);
    const Quantization to = y_scale.read(slice);
    const float whole = std::floor(1 / to.scale);
    for (int64_t line = begin; line < end; ++line) {
      const uint8_t* x = slice.in<uint8_t>(0) + lines.start(line);
      uint8_t* y = slice.out<uint8_t>(0) + lines.start(line);
      const auto value = [&](int64_t at) { return range.value_of(x[at * lines.step]); };
      int32_t greatest = range.low;
      for_each_index(lines.length, [&](int64_t at) { greatest = std::max(greatest, value(at)); });
      float sum = 0;
      for_each_index(lines.length, [&](int64_t at) { sum += weights[greatest - value(at)]; });
      for_each_index(lines.length, [&](int64_t at) {
        const float steps = std::rint(weights[greatest - value(at)] * whole / sum);
        y[at * lines.step] = range.saturate(steps + static_cast<float>(to.zero));
      });
    }
  });
}

Result<Kernel> make_nhwc_max_pool(const Binding& binding) {
  CUELIGHT_ASSIGN(const Window window, pooling_window(ChannelsFirst(binding).node()));
  return byte_max_pool_kernel(binding, window, binding.input(0).shape.back());
}

Result<Kernel> make_qlinear_pool(const Binding& binding) {
  const ChannelsFirst arranged(binding);
  const NodeFacts node = arranged.node();
  const Shape& shape = node.input(0).shape;
  Window window;
  if (node.attributes().find<Shape>("kernel_shape")) {
    CUELIGHT_ASSIGN(window, pooling_window(node));
  } else {
    const int64_t pixels = element_count(std::span(shape).subspan(2));
    window.axes.back() = {.input = pixels, .kernel = std::max<int64_t>(pixels, 1)};
  }
  return quantized_mean_pool_kernel(binding, window, shape[1]);
}

}  // namespace

void add_qlinear_kernels(Kernels& kernels) {
  kernels["cuelight.LookUpBytes"] = make_byte_lookup;
  kernels["com.microsoft.QLinearAdd"] = make_qlinear_arithmetic<add_quantized>;
  kernels["com.microsoft.QLinearMul"] = make_qlinear_arithmetic<multiply_quantized>;
  kernels["com.microsoft.QLinearSoftmax"] = make_qlinear_softmax;
  kernels["com.microsoft.NhwcMaxPool"] = make_nhwc_max_pool;
  kernels["cuelight.QLinearPool"] = kernels["cuelight.NhwcQLinearPool"] = make_qlinear_pool;
}

}  // namespace cuelight::cpu
