#include "cuelight/devices/cpu/kernels/transformer/state_strip.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/transformer/state_strip.cpp"
#include <hwy/foreach_target.h>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripVectors = kStripColumns / kLanes;

StripRow weigh_strip(const StripRow* state, const float* weights, int64_t rows) {
  Floats sums[kStripVectors];
  for (Floats& sum : sums) sum = splat(0);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t n = 0; n < kStripVectors; ++n)
      sums[n] = hn::Add(sums[n], hn::Mul(splat(weights[row]), load(&state[row][n * kLanes])));
  }
  StripRow result;
  for (int64_t n = 0; n < kStripVectors; ++n) store(sums[n], &result[n * kLanes]);
  return result;
}

void add_to_strip(StripRow* state, const float* weights, int64_t rows, const StripRow& value) {
  Floats values[kStripVectors];
  for (int64_t n = 0; n < kStripVectors; ++n) values[n] = load(&value[n * kLanes]);
  for (int64_t row = 0; row < rows; ++row) {
    const Floats weight = splat(weights[row]);
    for (int64_t n = 0; n < kStripVectors; ++n) {
      float* held = &state[row][n * kLanes];
      store(hn::Add(load(held), hn::Mul(weight, values[n])), held);
    }
  }
}

void decay_strip(StripRow* state, const float* factors, int64_t step, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) {
    const Floats factor = splat(factors[row * step]);
    for (int64_t at = 0; at < kStripColumns; at += kLanes)
      store(hn::Mul(load(&state[row][at]), factor), &state[row][at]);
  }
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(weigh_strip);
HWY_EXPORT(add_to_strip);
HWY_EXPORT(decay_strip);

StripRow weigh_rows(const StripRow* state, const float* weights, int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(weigh_strip)(state, weights, rows);
}

void add_to_rows(StripRow* state, const float* weights, int64_t rows, const StripRow& value) {
  HWY_DYNAMIC_DISPATCH(add_to_strip)(state, weights, rows, value);
}

void decay_rows(StripRow* state, const float* factors, int64_t step, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(decay_strip)(state, factors, step, rows);
}

}  // namespace cuelight::cpu
#endif
