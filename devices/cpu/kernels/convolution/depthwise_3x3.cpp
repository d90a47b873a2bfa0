// The depthwise layer of nearly all mobile networks. Neighbouring outputs share their loads of the input,
// which is what the general kernel spends its time on.

#include <cmath>

#include "cuelight/devices/cpu/kernels/convolution/conv.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/convolution/depthwise_3x3.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRun =
    7;  // Outputs at a time: enough to hide their latency, and what maps of 224 pixels come down to.

// One row of one image. `zeros` stands for the padding, and `waste` takes the outputs past the row's end.
template <int kStride>
void convolve_row(const Convolution& conv, const float* image, int64_t row, const float* weights,
                  const Epilogue& epilogue, float* y, const float* zeros, float* waste) {
  constexpr int kSpan = (kRun - 1) * kStride + 3;
  const auto& [unused, down, across] = conv.window.axes;
  const int64_t channels = conv.groups;
  const float* const bias = epilogue.bias ? epilogue.bias : zeros;
  const bool clamps = epilogue.activation.kind == Activation::Kind::kClip;
  const float low = epilogue.activation.alpha, high = epilogue.activation.beta;
  for (int64_t first = 0; first < across.output; first += kRun) {
    const float* inputs[3][kSpan];
    for (int tap = 0; tap < 3; ++tap) {
      const int64_t at = down.start(row) + tap;
      for (int column = 0; column < kSpan; ++column) {
        const int64_t x = across.start(first) + column;
        const bool is_inside = at >= 0 && at < down.input && x >= 0 && x < across.input;
        inputs[tap][column] = is_inside ? image + (at * across.input + x) * channels : zeros;
      }
    }
    float* outputs[kRun];
    for (int own = 0; own < kRun; ++own)
      outputs[own] = first + own < across.output ? y + (first + own) * channels : waste;

    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t at = std::min(next, channels - kLanes);  // The last vector may overlap the one before it.
      Floats sums[kRun];
      for (Floats& sum : sums) sum = splat(0);
#pragma GCC unroll 3
      for (int tap = 0; tap < 3; ++tap) {
        const float* const own = weights + tap * channels * 3 + at;
        const Floats factors[3] = {load(own), load(own + channels), load(own + 2 * channels)};
#pragma GCC unroll 16
        for (int column = 0; column < kSpan; ++column) {
          const Floats value = load(inputs[tap][column] + at);
#pragma GCC unroll 3
          for (int offset = 0; offset < 3; ++offset) {
            const int start = column - offset;
            if (start >= 0 && start % kStride == 0 && start / kStride < kRun)
              sums[start / kStride] = hn::MulAdd(value, factors[offset], sums[start / kStride]);
          }
        }
      }
      // The bias comes last, or large terms that cancel would round it away.
      const Floats addend = load(bias + at);
#pragma GCC unroll 8
      for (int own = 0; own < kRun; ++own) {
        const Floats sum = hn::Add(sums[own], addend);
        store(clamps ? clamp(sum, splat(low), splat(high)) : sum, outputs[own] + at);
      }
    }
  }
}

// Rows count through the batch.
void convolve_rows(const Convolution& conv, const Slice& slice, const float* weights, int64_t begin,
                   int64_t end) {
  using enum Activation::Kind;
  const auto& [unused, down, across] = conv.window.axes;
  auto* const zeros = reinterpret_cast<float*>(slice.scratch);
  std::fill_n(zeros, conv.groups, 0.F);
  for (int64_t row = begin; row < end; ++row) {
    Epilogue after = conv.epilogue(slice, row * across.output, 0);
    Epilogue in_registers{.bias = std::exchange(after.bias, nullptr)};
    if (after.activation.kind == kRelu) after.activation = {kClip, 0, INFINITY};
    if (after.activation.kind == kClip && !conv.has_residual)
      std::swap(after.activation, in_registers.activation);

    const float* const image =
        slice.in<float>(ConvInput::kX) + row / down.output * conv.window.input_pixels() * conv.groups;
    const Rows<float> y = conv.output(slice, row * across.output, 0);
    (across.stride == 1 ? convolve_row<1> : convolve_row<2>)(conv, image, row % down.output, weights,
                                                             in_registers, y.data, zeros,
                                                             zeros + conv.groups);
    if (conv.has_residual || after.activation.kind != kNone)
      apply_epilogue(after, {y.data, y.stride}, y, across.output, conv.groups);
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(convolve_rows);

Kernel depthwise_3x3_kernel(const Convolution& conv, PackedWeights weights) {
  const int64_t width = conv.window.axes[2].output;
  const auto body = [conv, weights = std::move(weights)](const Slice& slice, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(convolve_rows)
    (conv, slice, reinterpret_cast<const float*>(weights.get()), begin, end);
  };
  return over_range(conv.pixels() / width, kElementsPerSlice / 2 / (width * conv.groups), body)
      .with_scratch(2 * conv.groups * sizeof(float));
}

}  // namespace cuelight::cpu
#endif
