// Elementary functions of float32 vectors. All pass a NaN on. Each polynomial is a minimax fit over the
// stated range, with an error well below float32's rounding.
#if defined(CUELIGHT_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CUELIGHT_VECTOR_MATH_INL_H
#undef CUELIGHT_VECTOR_MATH_INL_H
#else
#define CUELIGHT_VECTOR_MATH_INL_H
#endif

#include <numbers>

#include "cuelight/devices/cpu/kernels/common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {

// Coefficients from the constant term up.
template <class... Higher>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

// Adding this rounds a small number to an integer n, and leaves the exponent field of 2^n in the low bits.
constexpr float kExponentRounder = 0x1.8p23f + 127;

// 2^n, from n + kExponentRounder, for n in [-126, 127].
HWY_INLINE Floats power_of_two(Floats rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), rounded)));
}

// e^x = fraction * 2^n
struct SplitExp {
  Floats fraction;
  Floats rounded;  // n + rounder
};

HWY_INLINE SplitExp split_exp(Floats x, float rounder = kExponentRounder) {
  // The first part of ln 2 is short enough for its product with n to be exact.
  constexpr float kLn2High = 0x1.62ep-1f;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(rounder));
  const Floats n = hn::Sub(rounded, splat(rounder));
  const Floats rest = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  // |rest| <= ln 2 / 2
  return {
      polynomial(rest, 1.f, 1.f, 0.49999994f, 0.166665211f, 0.0416682623f, 0.00836867932f, 0.00138211937f),
      rounded};
}

HWY_INLINE Floats vector_exp(Floats x) {
  // Past these the result is 0 or infinite. Two factors reach the subnormals and the largest numbers.
  const SplitExp split = split_exp(clamp(x, splat(-105), splat(89)));
  const Floats n = hn::Sub(split.rounded, splat(kExponentRounder));
  const Floats half = hn::MulAdd(n, splat(0.5f), splat(kExponentRounder));
  const Floats other_half = hn::Sub(split.rounded, hn::Sub(half, splat(kExponentRounder)));
  // A product that underflows is slow, even where it gives 0.
  const Floats fraction = hn::IfThenZeroElse(hn::Lt(x, splat(-104)), split.fraction);
  return hn::Mul(hn::Mul(fraction, power_of_two(half)), power_of_two(other_half));
}

// For x <= 0, where only the absolute error matters. Gives 0 in place of a subnormal, which would slow down
// whatever reads it.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const SplitExp split = split_exp(x);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.3f)), hn::Mul(split.fraction, power_of_two(split.rounded)));
}

constexpr float kExpGain = 0x1p64f;

// kExpGain * e^x for x <= 0, which is never subnormal. It is 0 where e^x rounds to that, as under a mask.
HWY_INLINE Floats scaled_exp_of_negative(Floats x) {
  const SplitExp split = split_exp(x, kExponentRounder + 64);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-104)), hn::Mul(split.fraction, power_of_two(split.rounded)));
}

// From small = one * e^-|x|.
HWY_INLINE Floats sigmoid_from(Floats x, Floats small, float one) {
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(one)), hn::Add(small, splat(one)));
}

HWY_INLINE Floats vector_sigmoid(Floats x) {
  return sigmoid_from(x, scaled_exp_of_negative(hn::Neg(hn::Abs(x))), kExpGain);
}

HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats square = hn::Mul(x, x);
  // Below 0.625, where the other form would cancel.
  const Floats series =
      polynomial(square, -0.333332807f, 0.133314058f, -0.0537365153f, 0.0206281673f, -0.0056922962f);
  const Floats near = hn::MulAdd(hn::Mul(series, square), size, size);
  const Floats small = exp_of_negative(hn::Mul(size, splat(-2)));
  const Floats far = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.625f)), near, far), x);
}

// The chance that a standard normal variable exceeds x >= 0, to an absolute error of 1e-7. The polynomial
// fits its logarithm up to 7, and keeps falling from there.
HWY_INLINE Floats normal_tail(Floats x) {
  return exp_of_negative(polynomial(x, -0.693147123f, -0.797887921f, -0.318276018f, -0.0364633165f,
                                    0.0050150929f, -0.00019292139f, -8.5932661e-05f, 1.77390557e-05f,
                                    -1.131001e-06f));
}

HWY_INLINE Floats vector_erf(Floats x) {
  const Floats size = hn::Abs(x);
  // Below 1. The linear term is split, so that most of it is exact.
  const Floats series = polynomial(hn::Mul(x, x), 0.128379166f, -0.37612626f, 0.112835787f, -0.0268533472f,
                                   0.0051871622f, -0.00079978531f, 7.80690316e-05f);
  const Floats tail = normal_tail(hn::Mul(size, splat(std::numbers::sqrt2_v<float>)));
  const Floats far = hn::NegMulAdd(splat(2), tail, splat(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(1)), hn::MulAdd(series, size, size), far), x);
}

HWY_INLINE Floats vector_gelu(Floats x) {
  const Floats tail = normal_tail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

// Uses (1 + tanh u) / 2 = sigmoid(2 u). The left side is 0 long before the right one is subnormal.
HWY_INLINE Floats vector_gelu_tanh(Floats x) {
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const Floats twice = hn::Mul(x, polynomial(hn::Mul(x, x), kLinear, kLinear * 0.044715f));
  return hn::Mul(x, sigmoid_from(twice, exp_of_negative(hn::Neg(hn::Abs(twice))), 1));
}

}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
