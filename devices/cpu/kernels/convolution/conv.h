#pragma once

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/runtime/ops/common/window.h"

namespace cuelight::cpu {

// What every algorithm needs of a Conv step. A filter makes one output channel.
struct Convolution {
  Window window;
  int64_t images, groups;
  int64_t channels, filters;  // Of one group.
  bool has_bias, has_residual;
  Activation activation;

  int64_t all_channels() const { return groups * channels; }
  int64_t all_filters() const { return groups * filters; }
  int64_t pixels() const { return images * window.output_pixels(); }
  // Weights in one filter.
  int64_t depth() const { return channels * window.taps(); }

  // Whether it is 3x3 over two axes, with that stride and no dilation.
  bool is_3x3(int64_t stride) const;

  // Both for the block that starts at an output pixel, counted through the batch, and one of all_filters().
  Rows<float> output(const Slice& slice, int64_t pixel, int64_t filter) const;
  Epilogue epilogue(const Slice& slice, int64_t pixel, int64_t filter) const;
};

// These two are for a binding whose weights are constant. The scale is null where there is none.
const float* constant_weights(const Binding& binding);
const float* constant_scale(const Binding& binding);

// As matrix products. Takes any convolution.
Result<Kernel> make_product_convolution(const Binding& binding, const Convolution& conv);
// For one channel and a few filters in each group.
bool suits_depthwise(const Convolution& conv);
Result<Kernel> make_depthwise_convolution(const Binding& binding, const Convolution& conv);
// From weights of [taps, channels], for a window that is_3x3().
Kernel depthwise_3x3_kernel(const Convolution& conv, PackedWeights weights);
// For constant weights. Empty unless it is 3x3 with no stride, and large enough to gain.
Result<std::optional<Kernel>> make_winograd_convolution(const Binding& binding, const Convolution& conv);
// As Target::divide_filters.
Bounds divide_filters(const Tensor& weights, Bounds wanted);

}  // namespace cuelight::cpu
