#include "cuelight/devices/cpu/kernels/convolution/winograd_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/convolution/winograd_tiles.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Each is one axis of a transform: get(i) gives its operands, and put(i, value) takes its results. The points
// are 0, 1, -1, then 2 and -2 for the larger tile, and infinity.

template <int kM>
struct InputAxis {
  static constexpr int kFrom = kM + 2, kTo = kM + 2;

  template <class Get, class Put>
  static HWY_INLINE void apply(Get get, Put put) {
    const Floats d0 = get(0), d1 = get(1), d2 = get(2), d3 = get(3);
    if constexpr (kM == 2) {
      put(0, hn::Sub(d0, d2));
      put(1, hn::Add(d1, d2));
      put(2, hn::Sub(d2, d1));
      put(3, hn::Sub(d1, d3));
    } else {
      const Floats d4 = get(4), d5 = get(5), two = splat(2), four = splat(4);
      const Floats even1 = hn::NegMulAdd(four, d2, d4), odd1 = hn::NegMulAdd(four, d1, d3);
      const Floats even2 = hn::Sub(d4, d2), odd2 = hn::Sub(d3, d1);
      put(0, hn::MulAdd(four, hn::Sub(d0, d2), even2));
      put(1, hn::Add(even1, odd1));
      put(2, hn::Sub(even1, odd1));
      put(3, hn::MulAdd(two, odd2, even2));
      put(4, hn::NegMulAdd(two, odd2, even2));
      put(5, hn::NegMulAdd(four, odd2, hn::Sub(d5, d3)));
    }
  }
};

template <int kM>
struct ProductAxis {
  static constexpr int kFrom = kM + 2, kTo = kM;

  template <class Get, class Put>
  static HWY_INLINE void apply(Get get, Put put) {
    const Floats p1 = get(1), p2 = get(2);
    const Floats sum1 = hn::Add(p1, p2), difference1 = hn::Sub(p1, p2);
    if constexpr (kM == 2) {
      put(0, hn::Add(get(0), sum1));
      put(1, hn::Sub(difference1, get(3)));
    } else {
      const Floats p3 = get(3), p4 = get(4);
      const Floats sum2 = hn::Add(p3, p4), difference2 = hn::Sub(p3, p4);
      put(0, hn::Add(hn::Add(get(0), sum1), sum2));
      put(1, hn::MulAdd(splat(2), difference2, difference1));
      put(2, hn::MulAdd(splat(4), sum2, sum1));
      put(3, hn::Add(hn::MulAdd(splat(8), difference2, difference1), get(5)));
    }
  }
};

template <int kM>
struct WeightAxis {
  static constexpr int kFrom = 3, kTo = kM + 2;

  template <class Get, class Put>
  static HWY_INLINE void apply(Get get, Put put) {
    const Floats g0 = get(0), g1 = get(1), g2 = get(2);
    const Floats ends = hn::Add(g0, g2), factor = splat(kM == 2 ? 0.5F : -1.F / 6);
    put(0, kM == 2 ? g0 : hn::Mul(g0, splat(0.25F)));
    put(1, hn::Mul(hn::Add(ends, g1), factor));
    put(2, hn::Mul(hn::Sub(ends, g1), factor));
    if constexpr (kM == 4) {
      const Floats even = hn::MulAdd(splat(4), g2, g0);
      put(3, hn::Mul(hn::MulAdd(splat(2), g1, even), splat(1.F / 24)));
      put(4, hn::Mul(hn::NegMulAdd(splat(2), g1, even), splat(1.F / 24)));
    }
    put(kM + 1, g2);
  }
};

// Both axes, for each vector of `count` channels. The last vector may overlap the one before it.
template <class Axis, class Get, class Put>
HWY_INLINE void transform_tile(int64_t count, Get get, Put put) {
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t at = std::min(next, count - kLanes);
    Floats between[Axis::kTo][Axis::kFrom];
#pragma GCC unroll 6
    for (int column = 0; column < Axis::kFrom; ++column) {
      Axis::apply([&](int row) CUELIGHT_INLINE_LAMBDA { return get(row * Axis::kFrom + column, at); },
                  [&](int row, Floats value) CUELIGHT_INLINE_LAMBDA { between[row][column] = value; });
    }
#pragma GCC unroll 6
    for (int row = 0; row < Axis::kTo; ++row) {
      Axis::apply([&](int column) CUELIGHT_INLINE_LAMBDA { return between[row][column]; },
                  [&](int column, Floats value)
                      CUELIGHT_INLINE_LAMBDA { put(row * Axis::kTo + column, at, value); });
    }
  }
}

template <template <int> class Axis, class Get, class Put>
HWY_INLINE void transform(int m, int64_t count, Get get, Put put) {
  m == 2 ? transform_tile<Axis<2>>(count, get, put) : transform_tile<Axis<4>>(count, get, put);
}

void inputs_to_points(int m, const float* const* pixels, int64_t channels, float* to, int64_t stride) {
  transform<InputAxis>(
      m, channels, [=](int pixel, int64_t at) CUELIGHT_INLINE_LAMBDA { return load(pixels[pixel] + at); },
      [=](int point, int64_t at, Floats value)
          CUELIGHT_INLINE_LAMBDA { store(value, to + point * stride + at); });
}

// The bits of absolute values. As integers they keep their order, and a NaN is above all.
using SizeTag = hn::RebindToSigned<FloatTag>;
using Sizes = hn::Vec<SizeTag>;

HWY_INLINE Sizes size_bits(Floats value) { return hn::BitCast(SizeTag(), hn::Abs(value)); }

// Every output's rounding error follows the largest value of its tile. Up to this ratio between that and a
// pixel's largest output, the error is below 1e-4 of the latter. Under 1% of ResNet's tiles exceed it.
constexpr float kWidestRatio = 16;
// Below this, products lose digits as subnormal numbers.
constexpr float kLeastSize = 0x1p-100F;

template <int kM>
HWY_INLINE bool points_to_tile(const float* from, int64_t stride, int64_t channels, float* const* pixels,
                               uint32_t wanted) {
  // Products count too, as a tap of zero hides an input from the outputs. On each axis, three points hold all
  // inputs between them. The larger tile's last point is four times the size of the others, so they are kept
  // by the number of axes on which they are last.
  const auto is_sampled = [](int point) { return point == 0 || point == 2 || point == kM + 1; };
  Sizes products[3], outputs[kM * kM];
  for (Sizes& sizes : products) sizes = hn::Zero(SizeTag());
#pragma GCC unroll 16
  for (Sizes& sizes : outputs) sizes = hn::Zero(SizeTag());
  transform_tile<ProductAxis<kM>>(
      channels,
      [&](int point, int64_t at) CUELIGHT_INLINE_LAMBDA {
        const Floats value = load(from + point * stride + at);
        const int row = point / (kM + 2), column = point % (kM + 2);
        Sizes& sizes = products[int{row == 5} + int{column == 5}];
        if (is_sampled(row) && is_sampled(column)) sizes = hn::Max(sizes, size_bits(value));
        return value;
      },
      [&](int pixel, int64_t at, Floats value) CUELIGHT_INLINE_LAMBDA {
        outputs[pixel] = hn::Max(outputs[pixel], size_bits(value));
        store(value, pixels[pixel] + at);
      });

  const auto quarter = [](Sizes sizes) CUELIGHT_INLINE_LAMBDA {
    return size_bits(hn::Mul(hn::BitCast(kFloats, sizes), splat(0.25F)));
  };
  Sizes all = hn::Max(products[0], quarter(hn::Max(products[1], quarter(products[2]))));
#pragma GCC unroll 16
  for (const Sizes& sizes : outputs) all = hn::Max(all, sizes);
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(SizeTag(), all)));
  if (!std::isfinite(largest) || largest < kLeastSize) return largest == 0;

  const Sizes least = size_bits(splat(largest / kWidestRatio));
#pragma GCC unroll 16
  for (int pixel = 0; pixel < kM * kM; ++pixel) {
    if (HWY_UNLIKELY(hn::AllFalse(SizeTag(), hn::Gt(outputs[pixel], least))) && (wanted >> pixel & 1))
      return false;
  }
  return true;
}

bool points_to_outputs(int m, const float* from, int64_t stride, int64_t channels, float* const* pixels,
                       uint32_t wanted) {
  return m == 2 ? points_to_tile<2>(from, stride, channels, pixels, wanted)
                : points_to_tile<4>(from, stride, channels, pixels, wanted);
}

void weights_to_points(int m, const float* weights, int64_t weight_stride, int64_t count, float scale,
                       float* to, int64_t stride) {
  transform<WeightAxis>(
      m, count,
      [=](int tap, int64_t at)
          CUELIGHT_INLINE_LAMBDA { return hn::Mul(load(weights + tap * weight_stride + at), splat(scale)); },
      [=](int point, int64_t at, Floats value)
          CUELIGHT_INLINE_LAMBDA { store(value, to + point * stride + at); });
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(inputs_to_points);
HWY_EXPORT(points_to_outputs);
HWY_EXPORT(weights_to_points);

void winograd::transform_inputs(int m, const float* const* pixels, int64_t channels, float* to,
                                int64_t stride) {
  HWY_DYNAMIC_DISPATCH(inputs_to_points)(m, pixels, channels, to, stride);
}

bool winograd::transform_products(int m, const float* from, int64_t stride, int64_t channels,
                                  float* const* pixels, uint32_t wanted) {
  return HWY_DYNAMIC_DISPATCH(points_to_outputs)(m, from, stride, channels, pixels, wanted);
}

void winograd::transform_weights(int m, const float* weights, int64_t weight_stride, int64_t count,
                                 float scale, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(weights_to_points)(m, weights, weight_stride, count, scale, to, stride);
}

}  // namespace cuelight::cpu
#endif
