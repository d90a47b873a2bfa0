#pragma once

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/compiler/fusion/dataflow.h"

// Each looks at one operation, and fuses it with its neighbours if they fit. They run with every shape
// known, so none has to guess at a rank or a broadcast.

namespace cuelight {

// GELU, SiLU, HardSwish and Clip, spelt out. `id` is their last node.
void fuse_activation(Dataflow& flow, OperationId id);
// Layer normalisation, spelt out. `id` is its division.
void fuse_layer_norm(Dataflow& flow, OperationId id);
// `id` is the Softmax, or the Where that replaces its NaNs.
void fuse_attention(Dataflow& flow, OperationId id);
// A shuffle of channels, spelt out. `id` is its Transpose.
void fuse_channel_shuffle(Dataflow& flow, OperationId id);
// Every float node that stands between quantisers, with those. See quantized_units.h.
Status fuse_quantized(Dataflow& flow, const Evaluate& evaluate);
// What follows a convolution, matrix product or batch normalisation at `id`.
Status fuse_epilogue(Dataflow& flow, OperationId id);

// A model is cut into parts before its shapes are known. So each fusion has a counterpart, which joins all
// the nodes that it could take at any shape. Too many cost a place to cut; too few change the bits of a split
// model.

// Whether each node may belong to a spelt-out activation.
Table<NodeId, bool> keep_together_activations(CutConstraints& constraints);
void keep_together_quantized(CutConstraints& constraints);
void keep_together_layer_norms(CutConstraints& constraints);
void keep_together_attentions(CutConstraints& constraints);
void keep_together_channel_shuffles(CutConstraints& constraints);
void keep_together_epilogues(CutConstraints& constraints, const Table<NodeId, bool>& is_in_activation);

}  // namespace cuelight
