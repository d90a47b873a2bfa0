#pragma once

#include <type_traits>

#include "cuelight/devices/cuda/kernels/elements.h"
#include "cuelight/runtime/ops/forms.h"

namespace cuelight::cuda {

CUELIGHT_HOST_DEVICE inline float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}

CUELIGHT_HOST_DEVICE inline float clipped(float x, float low, float high) {
  return smaller(larger(x, low), high);
}

CUELIGHT_HOST_DEVICE inline float activated(float x, const Activation& activation) {
  using Kind = Activation::Kind;
  constexpr float kRootHalf = 0.70710678F;
  constexpr float kRootEightOverPi = 1.59576912F;
  switch (activation.kind) {
    case Kind::kRelu:
      return larger(x, 0.F);
    case Kind::kLeakyRelu:
      return x < 0 ? x * activation.alpha : x;
    case Kind::kClip:
      return clipped(x, activation.alpha, activation.beta);
    case Kind::kSigmoid:
      return sigmoid(x);
    case Kind::kTanh:
      return tanhf(x);
    case Kind::kHardSigmoid:
      return clipped(x * activation.alpha + activation.beta, 0, 1);
    case Kind::kHardSwish:
      return x * clipped(x / 6 + 0.5F, 0, 1);
    case Kind::kSilu:
      return x * sigmoid(x);
    case Kind::kGelu:
      return x * (0.5F * erfcf(-x * kRootHalf));
    case Kind::kGeluTanh:
      return x * sigmoid(kRootEightOverPi * x * (1 + 0.044715F * x * x));
    case Kind::kNone:
      break;
  }
  return x;
}

// Where an element is.
struct ElementRef {
  void* data = nullptr;
  int64_t index = 0;
};

// y = activation(operation(a, b, c)), of one element.
struct Formula {
  enum class Operation : uint8_t {
    // For floats and integers.
    kFirst,
    kAdd,  // Also c, if it is there.
    kSubtract,
    kMultiply,
    kMultiplyAdd,
    kNegate,
    kAbs,
    kMax,
    kMin,
    kEqual,
    kLess,
    kLessOrEqual,
    kXor,
    kNot,
    kWhere,
    // For floats alone.
    kDivide,
    kPower,
    kPRelu,
    kScale,     // a * parameter
    kOverRoot,  // a / sqrt(b + parameter)
    kSqrt,
    kReciprocal,
    kExp,
    kLog,
    kErf,
    kSin,
    kCos,
    kFloor,
    kCeil,
    kIsNan,
  };
  static bool takes_integers(Operation operation) { return operation < Operation::kDivide; }

  Operation operation = Operation::kFirst;
  bool in_integers = false;
  DType types[4] = {};
  Activation activation;
  float parameter = 0;

  // For y, a, b and c, like `types`.
  CUELIGHT_HOST_DEVICE void apply(const ElementRef (&refs)[4]) const {
    in_integers ? compute<int64_t>(refs) : compute<float>(refs);
  }

 private:
  template <class Number>
  CUELIGHT_HOST_DEVICE void compute(const ElementRef (&refs)[4]) const {
    Number values[4] = {};
    for (int input = 1; input < 4; ++input) {
      if (refs[input].data) values[input] = load<Number>(refs[input].data, types[input], refs[input].index);
    }
    Number result = of_any(values[1], values[2], values[3], refs[3].data != nullptr);
    if constexpr (std::is_same_v<Number, float>) result = activated(result, activation);
    store(refs[0].data, types[0], refs[0].index, result);
  }

  template <class Number>
  CUELIGHT_HOST_DEVICE Number of_any(Number a, Number b, Number c, bool has_c) const {
    // Unsigned integers wrap around to the bits that signed ones should.
    using Wrapping = std::conditional_t<std::is_same_v<Number, float>, float, uint64_t>;
    const auto x = static_cast<Wrapping>(a), y = static_cast<Wrapping>(b), z = static_cast<Wrapping>(c);
    switch (operation) {
      case Operation::kFirst:
        return a;
      case Operation::kAdd:
        return static_cast<Number>(has_c ? x + y + z : x + y);
      case Operation::kSubtract:
        return static_cast<Number>(x - y);
      case Operation::kMultiply:
        return static_cast<Number>(x * y);
      case Operation::kMultiplyAdd:
        return static_cast<Number>(x * y + z);
      case Operation::kNegate:
        return static_cast<Number>(-x);
      case Operation::kAbs:
        return a > 0 ? a : static_cast<Number>(0 - x);
      case Operation::kMax:
        return larger(a, b);
      case Operation::kMin:
        return smaller(a, b);
      case Operation::kEqual:
        return a == b;
      case Operation::kLess:
        return a < b;
      case Operation::kLessOrEqual:
        return a <= b;
      case Operation::kXor:
        return a != b;
      case Operation::kNot:
        return a == 0;
      case Operation::kWhere:
        return a != 0 ? b : c;
      default:
        if constexpr (std::is_same_v<Number, float>) return of_floats(a, b);
        return 0;
    }
  }

  CUELIGHT_HOST_DEVICE float of_floats(float a, float b) const {
    switch (operation) {
      case Operation::kDivide:
        return a / b;
      case Operation::kPower:
        return b == 2 ? a * a : powf(a, b);
      case Operation::kPRelu:
        return a >= 0 ? a : a * b;
      case Operation::kScale:
        return a * parameter;
      case Operation::kOverRoot:
        return a / sqrtf(b + parameter);
      case Operation::kSqrt:
        return sqrtf(a);
      case Operation::kReciprocal:
        return 1 / a;
      case Operation::kExp:
        return expf(a);
      case Operation::kLog:
        return logf(a);
      case Operation::kErf:
        return erff(a);
      case Operation::kSin:
        return sinf(a);
      case Operation::kCos:
        return cosf(a);
      case Operation::kFloor:
        return floorf(a);
      case Operation::kCeil:
        return ceilf(a);
      default:
        return is_nan(a);
    }
  }
};

}  // namespace cuelight::cuda
