#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The default epsilon of the operators here.
constexpr float kBertEpsilon = 1e-12F;

// The places of the operands of SkipLayerNormalization and SkipSimplifiedLayerNormalization. One that the
// operator does not have is past all of them.
struct SkipNormOperands {
  enum Input : uint8_t { kX, kSkip, kGamma };
  enum Output : uint8_t { kResult, kMean, kInverseDeviation, kSum };

  bool centres;
  size_t beta, bias;
};
SkipNormOperands skip_norm_operands(const Node& node);

// Likewise for EmbedLayerNormalization and QEmbedLayerNormalization.
struct EmbedNormOperands {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask };
  enum Output : uint8_t { kResult, kMaskIndex, kSum };

  bool is_quantized;
  size_t position_ids;

  // Of a quantised input, from kWords to kBeta.
  static size_t scale_of(size_t input) { return input + 6; }
  static size_t zero_of(size_t input) { return input + 11; }
};
EmbedNormOperands embed_norm_operands(const Node& node);

}  // namespace cuelight
