#pragma once

#include <array>

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight {

// How a window slides along one axis. A tap is one position of its kernel.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;  // A pooling's last window may reach further still.

  bool operator==(const WindowAxis&) const = default;

  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  // The input position of an output's first tap; negative in the padding.
  int64_t start(int64_t position) const { return position * stride - pad_begin; }
  // How many of an output's taps lie before the input position `limit`.
  int64_t taps_before(int64_t position, int64_t limit) const {
    const int64_t distance = limit - start(position);
    if (distance <= 0) return 0;
    if (distance >= extent()) return kernel;
    return dilation == 1 ? distance : ceil_div(distance, dilation);
  }
};

// The geometry of a convolution or a pooling.
struct Window {
  static constexpr size_t kAxes = 3;
  std::array<WindowAxis, kAxes> axes;  // The node's spatial axes come last; any before them have size 1.

  int64_t input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  // The position along each axis of a pixel of one image, or of a tap.
  std::array<int64_t, kAxes> place_of(int64_t index, int64_t WindowAxis::*size) const {
    const int64_t row = index / (axes[2].*size);
    return {row / (axes[1].*size), row % (axes[1].*size), index % (axes[2].*size)};
  }
  Shape output_shape(const Shape& input, int64_t channels) const;
  Shape input_shape(int64_t images, int64_t channels, size_t spatial_axes) const;
};

// Over the node's first input, from its strides, dilations, pads, auto_pad and ceil_mode. A Conv's kernel is
// that of its weights, which must have the input's rank.
Result<Window> convolution_window(const NodeFacts& node, size_t weights_input = 1);
Result<Window> pooling_window(const NodeFacts& node);
// Likewise over a tensor of the shape `input`.
Result<Window> window_over(const NodeFacts& node, const Shape& input, std::span<const int64_t> kernel);
// The window that would make the node's first input of its output, from output_padding and output_shape too.
Result<Window> transposed_window(const NodeFacts& node, std::span<const int64_t> kernel);

// How many axes follow the batch and the channels: from 1 to Window::kAxes.
Result<size_t> spatial_axes(const Shape& input);

// The attributes that all sliding windows have, and `others`.
std::vector<AttributeRule> window_attributes(std::vector<AttributeRule> others);

}  // namespace cuelight
