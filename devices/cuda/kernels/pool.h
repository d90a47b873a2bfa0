#pragma once

#include "cuelight/devices/cuda/kernels/walk.h"

namespace cuelight::cuda {

// How a window slides along one axis.
struct Slide {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  CUELIGHT_HOST_DEVICE int64_t place(int64_t position, int64_t tap) const {
    return position * stride - pad_begin + tap * dilation;
  }
  // How many of an output's taps lie before the input's place `limit`.
  CUELIGHT_HOST_DEVICE int64_t taps_before(int64_t position, int64_t limit) const {
    const int64_t distance = larger<int64_t>(limit - place(position, 0), 0);
    return smaller(kernel, dilation == 1 ? distance : (distance + dilation - 1) / dilation);
  }
};

// Of maps of floats that are channels-last, for y and x.
struct Pool {
  enum class Kind : uint8_t { kMax, kMean, kMeanWithPadding };

  Kind kind = Kind::kMax;
  DType dtype = DType::kFloat32;
  int64_t images = 0, channels = 0;
  Slide down, across;

  CUELIGHT_HOST_DEVICE int64_t elements() const { return images * down.output * across.output * channels; }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    int64_t image = index;
    const int64_t channel = take_place(image, channels);
    const int64_t x = take_place(image, across.output);
    const int64_t y = take_place(image, down.output);
    const int64_t top = down.taps_before(y, 0), bottom = down.taps_before(y, down.input);
    const int64_t left = across.taps_before(x, 0), right = across.taps_before(x, across.input);
    float largest = -INFINITY;
    double sum = 0;
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column) {
        const int64_t pixel =
            (image * down.input + down.place(y, row)) * across.input + across.place(x, column);
        const auto value = load<float>(operands.at[1], dtype, pixel * channels + channel);
        if (kind == Kind::kMax) {
          largest = larger(largest, value);
        } else {
          sum += value;
        }
      }
    }
    const int64_t taps = kind == Kind::kMeanWithPadding
                             ? down.taps_before(y, down.input + down.pad_end) *
                                   across.taps_before(x, across.input + across.pad_end)
                             : (bottom - top) * (right - left);
    store(operands.at[0], dtype, index,
          kind == Kind::kMax ? largest : static_cast<float>(sum) / static_cast<float>(taps));
  }
};

}  // namespace cuelight::cuda
