#pragma once

#include "cuelight/runtime/ops/forms.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// The axes [first, end) that a Softmax or LogSoftmax normalises together.
struct SoftmaxAxes {
  int64_t first, end;
};
Result<SoftmaxAxes> softmax_axes(const NodeFacts& node);

// Of a LayerNormalization or RMSNormalization. Its scale and bias may broadcast in more ways than the form's.
Result<LayerNormForm> layer_norm_attributes(const NodeFacts& node);
// Whether it subtracts the mean.
bool is_centred(const Node& layer_norm);
// Whether it is a layer normalization whose scale may have another type than its input, and gives it to the
// result.
bool has_type_of_scale(const Node& node);

}  // namespace cuelight
