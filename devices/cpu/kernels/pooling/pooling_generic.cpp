#include <cmath>
#include <limits>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/pooling/byte_pooling.h"
#include "cuelight/devices/cpu/kernels/pooling/pooling.h"

namespace cuelight::cpu {
namespace {

// The input pixel of the first maximum, or first NaN, of one channel; -1 for a window that is all padding.
template <class T>
int64_t find_maximum(const Patch& patch, const T* x, int64_t channel, int64_t channels) {
  int64_t best = -1;
  const auto at = [&](int64_t pixel) { return static_cast<double>(x[pixel * channels + channel]); };
  for_each_pixel(patch, [&](int64_t pixel) {
    if (best < 0 || (!std::isnan(at(best)) && !(at(pixel) <= at(best)))) best = pixel;
  });
  return best;
}

// Indices count through the input in ONNX's layout, or with its spatial axes reversed.
int64_t onnx_index(const Window& window, int64_t pixel, int64_t channel, int64_t channels, bool reversed) {
  const auto& [depth, height, width] = window.axes;
  const int64_t plane = pixel / window.input_pixels() * channels + channel;
  int64_t place = pixel % window.input_pixels();
  if (reversed) {
    const int64_t row = place / width.input;
    place = (place % width.input * height.input + row % height.input) * depth.input + row / height.input;
  }
  return plane * window.input_pixels() + place;
}

template <class T>
Kernel max_pool_kernel(const Binding& binding, const Window& window) {
  using Limits = std::numeric_limits<T>;
  constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  const int64_t channels = binding.output(0).shape[1];
  const bool has_indices = binding.has_output(1);
  const bool reversed = binding.attributes().integer("storage_order", 0) != 0;
  return over_range(binding.output(0).size() / channels, kElementsPerSlice / channels / window.taps(),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      const T* x = slice.in<T>(0);
                      Patch patch(window, begin);
                      for (int64_t pixel = begin; pixel < end; ++pixel, patch.advance()) {
                        for_each_index(channels, window.taps(), [&](int64_t channel) {
                          const int64_t best = find_maximum(patch, x, channel, channels);
                          const int64_t at = pixel * channels + channel;
                          slice.out<T>(0)[at] = best < 0 ? kLowest : x[best * channels + channel];
                          if (!has_indices) return;
                          slice.out<int64_t>(1)[at] =
                              best < 0 ? best : onnx_index(window, best, channel, channels, reversed);
                        });
                      }
                    });
}

// The p-norm of one channel. Taken relative to its largest element, so that no power overflows.
template <class T>
double norm_of(const Patch& patch, const T* x, int64_t channel, int64_t channels, double p) {
  const auto at = [&](int64_t pixel) -> double { return std::abs(x[pixel * channels + channel]); };
  double largest = 0;
  for_each_pixel(patch, [&](int64_t pixel) { largest = larger(largest, at(pixel)); });
  if (largest == 0 || !std::isfinite(largest)) return largest;
  double sum = 0;
  for_each_pixel(patch, [&](int64_t pixel) {
    const double share = at(pixel) / largest;
    sum += p == 2 ? share * share : std::pow(share, p);
  });
  return largest * (p == 2 ? std::sqrt(sum) : std::pow(sum, 1 / p));
}

template <class T>
Kernel summing_pool_kernel(const Binding& binding, const Window& window, Pool pool) {
  const int64_t channels = binding.output(0).shape[1];
  const auto p = static_cast<double>(binding.attributes().integer("p", 2));
  return over_range(
      binding.output(0).size(), kElementsPerSlice / window.taps(),
      [=](const Slice& slice, int64_t begin, int64_t end) {
        const T* x = slice.in<T>(0);
        for (int64_t index = begin; index < end; ++index) {
          const Patch patch(window, index / channels);
          const int64_t channel = index % channels;
          double result = 0;
          if (pool == Pool::kNorm) {
            result = norm_of(patch, x, channel, channels, p);
          } else {
            for_each_pixel(patch, [&](int64_t pixel) { result += x[pixel * channels + channel]; });
            result /= static_cast<double>(pool == Pool::kMean ? patch.taps() : patch.padded_taps());
          }
          slice.out<T>(0)[index] = static_cast<T>(result);
        }
      });
}

}  // namespace

Kernel generic_pool_kernel(const Binding& binding, const Window& window, Pool pool) {
  const DType dtype = binding.input(0).dtype;
  if (pool != Pool::kMax) {
    return dtype == DType::kFloat32 ? summing_pool_kernel<float>(binding, window, pool)
                                    : summing_pool_kernel<double>(binding, window, pool);
  }
  if (size_of(dtype) == 1 && !binding.has_output(1))
    return byte_max_pool_kernel(binding, window, binding.output(0).shape[1]);
  if (dtype == DType::kInt8) return max_pool_kernel<int8_t>(binding, window);
  if (dtype == DType::kUint8) return max_pool_kernel<uint8_t>(binding, window);
  return dtype == DType::kFloat32 ? max_pool_kernel<float>(binding, window)
                                  : max_pool_kernel<double>(binding, window);
}

}  // namespace cuelight::cpu
