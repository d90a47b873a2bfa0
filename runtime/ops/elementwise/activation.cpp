#include "cuelight/runtime/ops/elementwise/activation.h"

#include <cmath>
#include <limits>

namespace cuelight {
namespace {

std::optional<Activation> clip_activation(const NodeFacts& node) {
  const auto bound = [&](size_t input, std::string_view attribute, float otherwise) {
    if (!node.has_input(input)) return node.attributes().real(attribute, otherwise);
    return node.constant(input) ? node.constant(input)->values<float>()[0] : NAN;
  };
  const float low = bound(1, "min", std::numeric_limits<float>::lowest());
  const float high = bound(2, "max", std::numeric_limits<float>::max());
  if (std::isnan(low) || std::isnan(high)) return std::nullopt;
  return Activation{Activation::Kind::kClip, low, high};
}

}  // namespace

std::optional<Activation> activation_of(const NodeFacts& node) {
  using enum Activation::Kind;
  if (!node.has_input(0) || node.input(0).dtype != DType::kFloat32) return std::nullopt;
  const std::string& op = node.node().op;
  const Attributes& attributes = node.attributes();
  if (op == "Relu") return Activation{kRelu};
  if (op == "LeakyRelu") return Activation{kLeakyRelu, attributes.real("alpha", 0.01f)};
  if (op == "Clip") return clip_activation(node);
  if (op == "Sigmoid") return Activation{kSigmoid};
  if (op == "Tanh") return Activation{kTanh};
  if (op == "HardSigmoid") {
    return Activation{kHardSigmoid, attributes.real("alpha", 0.2f), attributes.real("beta", 0.5f)};
  }
  if (op == "HardSwish") return Activation{kHardSwish};
  if (op == "Swish" && attributes.real("alpha", 1) == 1) return Activation{kSilu};
  if (op == "Gelu") return Activation{attributes.text("approximate", "none") == "tanh" ? kGeluTanh : kGelu};
  return std::nullopt;
}

}  // namespace cuelight
