#include "cuelight/devices/cpu/kernels/recurrent/gate_functions.h"

#include <cmath>

#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"

namespace cuelight::cpu {
namespace {

// Each comparison is written so that a NaN passes.
double gate_value(const GateFunction& function, double x) {
  using enum GateFunction::Kind;
  const double alpha = function.alpha;
  const double beta = function.beta;
  switch (function.kind) {
    case kRelu:
      return x < 0 ? 0 : x;
    case kTanh:
      return std::tanh(x);
    case kSigmoid:
      return 1 / (1 + std::exp(-x));
    case kAffine:
      return alpha * x + beta;
    case kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case kThresholdedRelu:
      return x < alpha ? 0 : x;
    case kScaledTanh:
      return alpha * std::tanh(beta * x);
    case kHardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case kElu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case kSoftsign:
      return x / (1 + std::abs(x));
    case kSoftplus:
      break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

std::optional<Activation::Kind> on_vectors(GateFunction::Kind kind) {
  using enum GateFunction::Kind;
  if (kind == kRelu) return Activation::Kind::kRelu;
  if (kind == kTanh) return Activation::Kind::kTanh;
  if (kind == kSigmoid) return Activation::Kind::kSigmoid;
  if (kind == kHardSigmoid) return Activation::Kind::kHardSigmoid;
  return std::nullopt;
}

}  // namespace

void apply_gate_function(const GateFunction& function, float* values, int64_t count) {
  if (const auto kind = on_vectors(function.kind))
    return apply_epilogue({.activation = {*kind, function.alpha, function.beta}}, {values}, {values}, 1,
                          count);
  for (float& value : std::span(values, count)) value = static_cast<float>(gate_value(function, value));
}

void apply_gate_function(const GateFunction& function, double* values, int64_t count) {
  for (double& value : std::span(values, count)) value = gate_value(function, value);
}

}  // namespace cuelight::cpu
