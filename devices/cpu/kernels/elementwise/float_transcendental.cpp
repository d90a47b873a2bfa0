#include "cuelight/devices/cpu/kernels/elementwise/float_transcendental.h"

#include <cmath>

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/elementwise/float_transcendental.cpp"
#include <hwy/foreach_target.h>

// After the line above, which includes this file again for each instruction set.
#include <hwy/contrib/math/math-inl.h>

#include "cuelight/devices/cpu/kernels/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// Highway's functions are defined on a range of finite numbers only, so the rest is handled around them.

// e^x - 1. Past the upper bound, taking 1 away changes nothing.
HWY_INLINE Floats exp_minus_one(Floats x) {
  const auto is_large = hn::Gt(x, splat(20));
  const Floats result = hn::Expm1(kFloats, clamp(x, splat(-20), splat(20)));
  return hn::AllFalse(kFloats, is_large) ? result : hn::IfThenElse(is_large, vector_exp(x), result);
}

HWY_INLINE Floats elu(Floats x, float alpha, float) {
  const auto is_negative = hn::Lt(x, splat(0));
  return hn::IfThenElse(is_negative, hn::Mul(splat(alpha), exp_minus_one(hn::IfThenElseZero(is_negative, x))),
                        x);
}

HWY_INLINE Floats selu(Floats x, float alpha, float gamma) { return hn::Mul(splat(gamma), elu(x, alpha, 0)); }

HWY_INLINE Floats celu(Floats x, float alpha, float) {
  const auto is_negative = hn::Lt(x, splat(0));
  const Floats scaled = hn::IfThenElseZero(is_negative, hn::Div(x, splat(alpha)));
  return hn::IfThenElse(is_negative, hn::Mul(splat(alpha), exp_minus_one(scaled)), x);
}

HWY_INLINE Floats softplus(Floats x, float, float) {
  const Floats small = hn::Mul(scaled_exp_of_negative(hn::Neg(hn::Abs(x))), splat(1 / kExpGain));
  return hn::Add(clamp(x, splat(0), splat(INFINITY)), hn::Log1p(kFloats, small));
}

HWY_INLINE Floats softsign(Floats x, float, float) { return hn::Div(x, hn::Add(splat(1), hn::Abs(x))); }

// tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). At the upper bound that is 1 already.
HWY_INLINE Floats mish(Floats x, float, float) {
  const Floats e = vector_exp(hn::Min(x, splat(20)));
  const Floats n = hn::Mul(e, hn::Add(e, splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, splat(2))));
}

HWY_INLINE Floats logarithm(Floats x, float, float) {
  const Floats positive = hn::IfThenElse(hn::Eq(x, splat(INFINITY)), x, hn::Log(kFloats, x));
  const Floats other = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-INFINITY), splat(NAN));
  return hn::IfThenElse(hn::Gt(x, splat(0)), positive, other);
}

HWY_INLINE Floats swish(Floats x, float alpha, float) {
  return hn::Mul(x, vector_sigmoid(hn::Mul(splat(alpha), x)));
}

HWY_INLINE Floats thresholded_relu(Floats x, float alpha, float) {
  return hn::IfThenZeroElse(hn::Le(x, splat(alpha)), x);
}

template <Floats (*kFunction)(Floats, float, float)>
void map_floats(const float* from, float* to, int64_t size, FunctionSettings settings) {
  const auto first = static_cast<float>(settings[0]);
  const auto second = static_cast<float>(settings[1]);
  for (int64_t index = 0; index < size; index += kLanes) {
    const int64_t count = HWY_MIN(kLanes, size - index);
    store_first(kFunction(load_first(from + index, count), first, second), to + index, count);
  }
}

FloatFunction find_float_function(std::string_view op) {
  if (op == "Elu") return map_floats<elu>;
  if (op == "Selu") return map_floats<selu>;
  if (op == "Celu") return map_floats<celu>;
  if (op == "Softplus") return map_floats<softplus>;
  if (op == "Softsign") return map_floats<softsign>;
  if (op == "Mish") return map_floats<mish>;
  if (op == "Log") return map_floats<logarithm>;
  if (op == "Swish") return map_floats<swish>;
  if (op == "ThresholdedRelu") return map_floats<thresholded_relu>;
  return nullptr;
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {

HWY_EXPORT(find_float_function);

FloatFunction float_function(std::string_view op) { return HWY_DYNAMIC_DISPATCH(find_float_function)(op); }

}  // namespace cuelight::cpu
#endif
