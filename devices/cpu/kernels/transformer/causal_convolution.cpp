#include "cuelight/runtime/ops/transformer/causal_convolution.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

// A row is one channel of one sample. Its past stands before its first element.
struct CausalRows {
  enum Input : uint8_t { kX, kWeights, kBias, kPast };

  int64_t channels, length, taps, dilation;
  int64_t kept;  // The elements of the past.
  bool has_bias, has_past;

  float at(const Slice& slice, int64_t row, int64_t time) const {
    if (time >= 0) return slice.in<float>(kX)[row * length + time];
    return has_past ? slice.in<float>(kPast)[(row + 1) * kept + time] : 0;
  }

  void convolve(const Slice& slice, int64_t row, int64_t first, int64_t end) const {
    const float* x = slice.in<float>(kX) + row * length;
    const float* weights = slice.in<float>(kWeights) + row % channels * taps;
    float* y = slice.out<float>(0) + row * length;
    std::fill(y + first, y + end, has_bias ? slice.in<float>(kBias)[row % channels] : 0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      if ((tap + 1) % kWorkPerStopCheck == 0) stop_point();
      const float weight = weights[tap];
      const int64_t back = kept - tap * dilation;
      int64_t time = first;
      for (; time < std::min(back, end); ++time) y[time] += weight * at(slice, row, time - back);
      for (; time < end; ++time) y[time] += weight * x[time - back];
    }
  }

  // The same sums for rows of one element, as in each step of a generation.
  void convolve_one_token(const Slice& slice, int64_t begin, int64_t end) const {
    const float* x = slice.in<float>(kX);
    const float* past = has_past ? slice.in<float>(kPast) : nullptr;
    const float* bias = has_bias ? slice.in<float>(kBias) : nullptr;
    float* y = slice.out<float>(0);
    for (int64_t row = begin, channel = begin % channels; row < end; ++row) {
      const float* weights = slice.in<float>(kWeights) + channel * taps;
      float sum = bias ? bias[channel] : 0;
      for (int64_t tap = 0; tap + 1 < taps; ++tap)
        sum += weights[tap] * (past ? past[row * kept + tap * dilation] : 0);
      y[row] = sum + weights[taps - 1] * x[row];
      if (++channel == channels) channel = 0;
    }
  }
};

Result<Kernel> make_causal_convolution(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const int64_t taps = binding.input(CausalRows::kWeights).shape[2];
  const int64_t dilation = binding.attributes().integer("dilation", 1);
  const CausalRows rows{shape[1],
                        shape[2],
                        taps,
                        dilation,
                        (taps - 1) * dilation,
                        binding.has_input(CausalRows::kBias),
                        binding.has_input(CausalRows::kPast)};
  const bool activates = binding.attributes().text("activation", "none") != "none";
  const auto convolve = [=](const Slice& slice, int64_t begin, int64_t end) {
    if (rows.length == 1 && rows.taps <= kWorkPerStopCheck) {
      rows.convolve_one_token(slice, begin, end);
    } else {
      for_each_row_part(begin, end, rows.length, [&](int64_t row, int64_t first, int64_t stop) {
        rows.convolve(slice, row, first, stop);
      });
    }
    float* y = slice.out<float>(0) + begin;
    if (activates) apply_epilogue({.activation = {Activation::Kind::kSilu}}, {y}, {y}, 1, end - begin);
  };
  const auto keep = [=](const Slice& slice, int64_t begin, int64_t end) {
    for_each_row_part(begin, end, rows.kept, [&](int64_t row, int64_t first, int64_t stop) {
      for (int64_t at = first; at < stop; ++at)
        slice.out<float>(1)[row * rows.kept + at] = rows.at(slice, row, rows.length - rows.kept + at);
    });
  };
  return side_by_side(
      over_range(binding.output(0).size(), 4 * kElementsPerSlice / taps, convolve),
      over_range(binding.has_output(1) ? binding.output(1).size() : 0, kElementsPerSlice, keep));
}

}  // namespace

void add_causal_convolution_kernels(Kernels& kernels) {
  kernels["CausalConvWithState"] = make_causal_convolution;
  kernels[kDilatedCausalConv] = make_causal_convolution;
}

}  // namespace cuelight::cpu
