#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cuelight/devices/cpu/stop.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/normalization/normalize_rows.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Longer sums go on in double precision, so that their error does not grow with the row.
constexpr int64_t kFloatSumLength = 256 * kLanes;

// Combines term(index, count) over the vectors of [begin, end), in two chains to hide the latency.
template <class Combine, class Term>
HWY_INLINE Floats fold(int64_t begin, int64_t end, Floats neutral, Combine combine, Term term) {
  Floats even = neutral;
  Floats odd = neutral;
  int64_t index = begin;
  for (; index + 2 * kLanes <= end; index += 2 * kLanes) {
    even = combine(even, term(index, kLanes));
    odd = combine(odd, term(index + kLanes, kLanes));
  }
  for (; index < end; index += kLanes) {
    const int64_t count = std::min(kLanes, end - index);
    even = combine(even, hn::IfThenElse(hn::FirstN(kFloats, count), term(index, count), neutral));
  }
  return combine(even, odd);
}

template <class Term>
HWY_INLINE double sum_of(int64_t size, Term term) {
  double total = 0;
  for (int64_t begin = 0; begin < size; begin += kFloatSumLength) {
    if (begin > 0) [[unlikely]]
      stop_point(kFloatSumLength);
    const Floats sums = fold(
        begin, std::min(size, begin + kFloatSumLength), splat(0),
        [](Floats a, Floats b) { return hn::Add(a, b); }, term);
    total += hn::GetLane(hn::SumOfLanes(kFloats, sums));
  }
  return total;
}

// A NaN may be lost here; in a softmax it still reaches every element through the sum.
template <class Term>
HWY_INLINE Floats largest_of(int64_t size, Term term) {
  Floats largest = splat(-INFINITY);
  for (int64_t begin = 0; begin < size; begin += kWorkPerStopCheck) {
    if (begin > 0) [[unlikely]]
      stop_point();
    largest = hn::Max(largest, fold(
                                   begin, std::min(size, begin + kWorkPerStopCheck), splat(-INFINITY),
                                   [](Floats a, Floats b) { return hn::Max(a, b); }, term));
  }
  return hn::MaxOfLanes(kFloats, largest);
}

// As for_each_vector, with stop points.
template <class Body>
HWY_INLINE void for_each_vector_of_row(int64_t size, Body body) {
  for (int64_t begin = 0; begin < size; begin += kWorkPerStopCheck) {
    if (begin > 0) [[unlikely]]
      stop_point();
    for_each_vector(std::min(kWorkPerStopCheck, size - begin),
                    [=](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA { body(begin + i, count); });
  }
}

// Leaves scale * x + mask in `y`, and returns its largest element.
HWY_INLINE Floats load_scores(const float* x, float scale, const float* mask, bool mask_repeats, float* y,
                              int64_t size) {
  return largest_of(size, [=](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA {
    Floats score = hn::Mul(load_first(x + i, count), splat(scale));
    if (mask) score = hn::Add(score, mask_repeats ? splat(*mask) : load_first(mask + i, count));
    store_first(score, y + i, count);
    return score;
  });
}

// Leaves kExpGain * exp(y - largest) in `y`, or for a logarithm only the difference, and returns the sum of
// the former.
HWY_INLINE float exponentiate(float* y, Floats largest, bool logarithm, int64_t size) {
  return static_cast<float>(sum_of(size, [=](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA {
    const Floats shifted = hn::Sub(load_first(y + i, count), largest);
    const Floats power = scaled_exp_of_negative(shifted);
    store_first(logarithm ? shifted : power, y + i, count);
    return power;
  }));
}

HWY_INLINE float normaliser(float sum, bool logarithm, float gain = 1) {
  return logarithm ? std::log(sum / kExpGain) : gain / sum;
}

HWY_INLINE void normalise(float* y, int64_t count, Floats by, bool logarithm) {
  const Floats value = load_first(y, count);
  store_first(logarithm ? hn::Sub(value, by) : hn::Mul(value, by), y, count);
}

void softmax_along(const Softmax& softmax, Rows<const float> from, Rows<float> to, int64_t rows,
                   int64_t columns) {
  // Each pass over a row waits for the end of the one before, so the passes of a few rows take turns.
  constexpr int64_t kGroup = 4;
  const bool logarithm = softmax.logarithm;
  for (int64_t first = 0; first < rows; first += kGroup) {
    const int64_t group = std::min(kGroup, rows - first);
    const auto y = [&](int64_t r) { return to.data + (first + r) * to.stride; };
    Floats largest[kGroup];
    float by[kGroup];
    for (int64_t r = 0; r < group; ++r) {
      largest[r] =
          load_scores(from.from(first + r, 0).data, softmax.scale, softmax.mask.from(first + r, 0).data,
                      softmax.mask.column_stride == 0, y(r), columns);
    }
    for (int64_t r = 0; r < group; ++r)
      by[r] = normaliser(exponentiate(y(r), largest[r], logarithm, columns), logarithm, softmax.gain);
    for (int64_t r = 0; r < group; ++r) {
      for_each_vector_of_row(
          columns, [logarithm, row = y(r), factor = by[r]](int64_t i, int64_t count)
                       CUELIGHT_INLINE_LAMBDA { normalise(row + i, count, splat(factor), logarithm); });
    }
  }
}

void softmax_down(bool logarithm, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  const auto each = [&](auto body) {
    for (int64_t row = 0; row < rows; ++row) {
      if ((row + 1) % (kWorkPerStopCheck / kSoftmaxColumns) == 0) [[unlikely]]
        stop_point();
      for (int64_t i = 0; i < columns; i += kLanes) {
        body(from.data + row * from.stride + i, to.data + row * to.stride + i, i,
             std::min(kLanes, columns - i));
      }
    }
  };
  float largest[kSoftmaxColumns];
  float sums[kSoftmaxColumns] = {};
  float excess[kSoftmaxColumns] = {};  // What rounding has added to each sum, to be taken off the next term.
  std::fill_n(largest, kSoftmaxColumns, -INFINITY);
  each([&](const float* x, float*, int64_t i, int64_t count) {
    store(hn::Max(load(largest + i), load_first(x, count)), largest + i);
  });
  each([&](const float* x, float* y, int64_t i, int64_t count) {
    const Floats shifted = hn::Sub(load_first(x, count), load(largest + i));
    const Floats power = scaled_exp_of_negative(shifted);
    store_first(logarithm ? shifted : power, y, count);
    const Floats term = hn::Sub(power, load(excess + i));
    const Floats sum = hn::Add(load(sums + i), term);
    store(hn::Sub(hn::Sub(sum, load(sums + i)), term), excess + i);
    store(sum, sums + i);
  });
  for (int64_t i = 0; i < columns; ++i) sums[i] = normaliser(sums[i], logarithm);
  each([&](const float*, float* y, int64_t i, int64_t count) {
    normalise(y, count, load(sums + i), logarithm);
  });
}

bool multiply_rows(float factor, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  Floats flaws = splat(0);  // What is finite, less itself, has no bit set.
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector_of_row(columns, [&](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA {
      const Floats value = hn::Mul(load_first(from.data + row * from.stride + i, count), splat(factor));
      flaws = hn::Or(flaws, hn::Sub(value, value));
      store_first(value, to.data + row * to.stride + i, count);
    });
  }
  return hn::AllTrue(kFloats, hn::Eq(flaws, splat(0)));
}

template <class Term>
HWY_INLINE double mean_in_double(const float* x, int64_t size, Term term) {
  constexpr int64_t kChains = 16;  // Independent sums, which the compiler puts in vectors.
  double sums[kChains] = {};
  int64_t i = 0;
  while (i + kChains <= size) {
    if (i > 0) stop_point();
    for (const int64_t end = std::min(size, i + kWorkPerStopCheck); i + kChains <= end; i += kChains) {
      for (int64_t chain = 0; chain < kChains; ++chain) sums[chain] += term(double{x[i + chain]});
    }
  }
  double total = 0;
  for (; i < size; ++i) total += term(double{x[i]});
  for (const double sum : sums) total += sum;
  return total / static_cast<double>(size);
}

HWY_NOINLINE RowStatistics standardise_in_double(const float* x, const float* scale, const float* bias,
                                                 float epsilon, float* y, int64_t size, bool centres) {
  const double mean = centres ? mean_in_double(x, size, [](double value) { return value; }) : 0;
  const double variance =
      mean_in_double(x, size, [=](double value) { return (value - mean) * (value - mean); });
  const double inverse = 1 / std::sqrt(variance + epsilon);
  for (int64_t begin = 0; begin < size; begin += kWorkPerStopCheck) {
    if (begin > 0) stop_point();
    const int64_t end = std::min(size, begin + kWorkPerStopCheck);
    for (int64_t i = begin; i < end; ++i) y[i] = static_cast<float>((x[i] - mean) * inverse);
    for (int64_t i = begin; scale && i < end; ++i) y[i] *= scale[i];
    for (int64_t i = begin; bias && i < end; ++i) y[i] += bias[i];
  }
  return {static_cast<float>(mean), static_cast<float>(inverse)};
}

// Whether statistics that were summed in float32 have kept their digits.
HWY_INLINE bool suit_float(double mean, double variance, double epsilon) {
  constexpr double kMostDeviations = 4;  // The mean's rounding error grows by this ratio in each result.
  constexpr double kLeastVariance = 0x1p-100;  // Below it, squares that underflowed would show.
  return mean * mean <= kMostDeviations * kMostDeviations * variance &&
         variance + epsilon >= kLeastVariance && variance + epsilon <= std::numeric_limits<float>::max();
}

RowStatistics standardise(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                          int64_t size, bool centres) {
  const auto length = static_cast<double>(size);
  const auto element = [=](int64_t i, int64_t count)
                           CUELIGHT_INLINE_LAMBDA { return load_first(x + i, count); };
  const float mean = centres ? static_cast<float>(sum_of(size, element) / length) : 0;
  const double squares = sum_of(size, [=](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA {
    const Floats deviation = hn::Sub(element(i, count), splat(mean));
    return hn::Mul(deviation, deviation);
  });
  const double variance = squares / length;
  if (!suit_float(mean, variance, epsilon))
    return standardise_in_double(x, scale, bias, epsilon, y, size, centres);
  const float inverse = 1 / std::sqrt(static_cast<float>(variance) + epsilon);
  for_each_vector_of_row(size, [=](int64_t i, int64_t count) CUELIGHT_INLINE_LAMBDA {
    Floats value = hn::Mul(hn::Sub(element(i, count), splat(mean)), splat(inverse));
    if (scale) value = hn::Mul(value, load_first(scale + i, count));
    if (bias) value = hn::Add(value, load_first(bias + i, count));
    store_first(value, y + i, count);
  });
  return {mean, inverse};
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(softmax_along);
HWY_EXPORT(softmax_down);
HWY_EXPORT(multiply_rows);
HWY_EXPORT(standardise);

void softmax_rows(const Softmax& softmax, Rows<const float> from, Rows<float> to, int64_t rows,
                  int64_t columns) {
  HWY_DYNAMIC_DISPATCH(softmax_along)(softmax, from, to, rows, columns);
}

void softmax_columns(bool logarithm, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(softmax_down)(logarithm, from, to, rows, columns);
}

bool scale_rows(float factor, Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(multiply_rows)(factor, from, to, rows, columns);
}

RowStatistics layer_norm_row(const float* from, const float* scale, const float* bias, float epsilon,
                             float* to, int64_t size, bool centres) {
  return HWY_DYNAMIC_DISPATCH(standardise)(from, scale, bias, epsilon, to, size, centres);
}

}  // namespace cuelight::cpu
#endif
