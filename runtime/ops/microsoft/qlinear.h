#pragma once

#include "cuelight/runtime/ops/rule.h"

// The operators on 8-bit integers that ONNX Runtime's static quantiser writes. A quantised input is three in
// a row: the integers, their scale and their zero point. The output's scale and zero point follow.

namespace cuelight {

// The input `scale` is one float32. The next, if present, is one element of the type of the input `integers`,
// which is int8 or uint8.
Status expect_quantization(const NodeFacts& node, size_t integers, size_t scale);
// Of an operator whose one quantised input is its first.
Status expect_unary_quantization(const NodeFacts& node);

// The axes [begin, end) over which a QLinearSoftmax sums.
struct QLinearSoftmaxAxes {
  int64_t begin, end;
};
Result<QLinearSoftmaxAxes> qlinear_softmax_axes(const NodeFacts& node);

// The convolution, the Gemm and the pools, which add_qlinear_rules() includes.
void add_qlinear_layers_rules(Rules& rules);

}  // namespace cuelight
