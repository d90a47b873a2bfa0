#pragma once

#include <unordered_map>

#include "cuelight/runtime/compiler/fusion/dataflow.h"

// A retyped value holds a 16-bit float tensor in the element type that a kernel reads or writes. With these
// as operands, arithmetic on halves is float32 arithmetic to fusions and devices.

namespace cuelight {

struct RetypedValues {
  std::unordered_map<ValueId, ValueId> originals;  // The graph's tensor, for each retyped or reshaped one.
  // For a value that no operation writes and that has no data, the one that it is converted from.
  std::unordered_map<ValueId, ValueId> sources;
  std::vector<ValueId> inputs;  // What holds each of the graph's inputs.
  std::vector<ValueId> outputs;
};

// Replaces operands, before any fusion.
Result<RetypedValues> retype_halves(const Graph& graph, Dataflow& flow, Rounding rounding,
                                    const Target& target);

// Gives Value::widened to the half weights that kernels may pack, and to the small ones. Runs widen any other
// that arithmetic reads. Returns the bytes that this added.
Result<size_t> widen_weights(Graph& graph, const Target& target, Rounding rounding);

}  // namespace cuelight
