#include "cuelight/runtime/compiler/fusion/fusions.h"

namespace cuelight {
namespace {

bool swaps_groups_of_a_map(const Node& transpose) {
  const auto* permutation = transpose.attributes.find<std::vector<int64_t>>("perm");
  return permutation && *permutation == Shape{0, 2, 1, 3, 4};
}

}  // namespace

// Its five axes would take the feature map out of the channels-last layout, and back.
void fuse_channel_shuffle(Dataflow& flow, OperationId id) {
  if (!flow.is(id, "Transpose") || !swaps_groups_of_a_map(flow.node(id))) return;
  const OperationId split = flow.producer(flow[id].inputs[0]);
  const OperationId join = flow.sole_user(flow[id].outputs[0]);
  if (!flow.is(split, "Reshape") || !flow.is(join, "Reshape")) return;
  const ValueId x = flow[split].inputs[0];
  const Shape& grouped = flow.shape(flow[id].inputs[0]);
  const Shape map = {grouped[0], grouped[1] * grouped[2], grouped[3], grouped[4]};
  if (flow.shape(x) != map || flow.shape(flow[join].outputs[0]) != map) return;
  flow.fuse({split, id, join}, {.form = ChannelShuffleForm{grouped[1]},
                                .main = flow[id].main,
                                .inputs = {x},
                                .outputs = flow[join].outputs});
}

void keep_together_channel_shuffles(CutConstraints& constraints) {
  for (const NodeId id : constraints.graph().nodes.ids()) {
    const Node& node = constraints.graph().nodes[id];
    if (node.op != "Transpose" || !swaps_groups_of_a_map(node)) continue;
    const NodeId split = constraints.producer(node.inputs[0]);
    if (constraints.is(split, {"Reshape"}) && constraints.is(constraints.follower(id), {"Reshape"}))
      constraints.join(split, constraints.follower(id));
  }
}

}  // namespace cuelight
