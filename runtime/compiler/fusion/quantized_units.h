#pragma once

// Quantisers write an integer operator as a float one, between DequantizeLinear and QuantizeLinear nodes.
// This finds such units from constants alone, so that folding, cutting and fusing agree on them.

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"

namespace cuelight {

// A QuantizeLinear or DequantizeLinear of 8-bit integers, with a constant scale and zero point.
struct Quantizer {
  NodeId node = kNoNode;
  ValueId bytes = kNoValue;
  ValueId scale = kNoValue;
  ValueId zero = kNoValue;  // Only weights may lack it.
};

// These two have one scale for the whole tensor. The second is the only reader of `value`.
std::optional<Quantizer> dequantizer_of(const CutConstraints& graph, ValueId value);
std::optional<Quantizer> quantizer_of(const CutConstraints& graph, ValueId value);

// A Conv, Gemm or MatMul.
struct QuantizedProduct {
  Quantizer x, weights;
  std::optional<Quantizer> y;  // Without it, a Gemm or MatMul gives floats.
  NodeId bias =
      kNoNode;  // The DequantizeLinear of int32 at the scale of the sums. Any other bias is added as floats.
  NodeId clip = kNoNode;  // A Relu or Clip before it, which saturating makes needless.
};
std::optional<QuantizedProduct> find_quantized_product(const CutConstraints& graph, NodeId id);

// Whether sums of so many products of bytes, and that bias, fit 32 bits.
bool sums_fit_int32(int64_t depth, int64_t largest_bias = 0);

// The DequantizeLinear nodes of constants that only such products read. They must not be folded.
Table<NodeId, bool> find_integer_weights(const Graph& graph);

}  // namespace cuelight
