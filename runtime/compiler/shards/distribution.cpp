#include "cuelight/runtime/compiler/shards/distribution.h"

namespace cuelight {

ShardDistribution::ShardDistribution(const FusedFlow& fused, const SharesOf& shares_of,
                                     const ShardPlace& place)
    : fused_(fused),
      place_(place),
      divided_(fused.flow.operations().size()),
      writers_(fused.flow.facts().size(), kNoOperation),
      reads_(writers_.size()) {
  const Dataflow& flow = fused.flow;
  for (const OperationId id : flow.operations().ids()) {
    if (flow[id].nodes.empty()) continue;
    order_.push_back(id);
    for (const ValueId input : flow[id].inputs) {
      if (input != kNoValue) ++reads_[source_of(input)];
    }
    for (const ValueId output : flow[id].outputs) {
      if (output != kNoValue) writers_[output] = id;
    }
  }
  for (const ValueId output : fused.retyped.outputs) ++reads_[source_of(output)];

  for (const OperationId id : order_) {
    divided_[id] = divide(id, shares_of(flow[id].main));
    for (size_t slot = 0; slot < flow[id].inputs.size(); ++slot) {
      if (!reads_own_share(id, slot)) need_whole(flow[id].inputs[slot], id);
    }
    if (!place.gathers_each_step) continue;
    for (const ValueId output : flow[id].outputs) need_whole(output, kNoOperation);
  }
  for (const ValueId output : fused.retyped.outputs) need_whole(output, kNoOperation);
}

std::optional<DividedOperation> ShardDistribution::divide(OperationId id, const NodeShares& shares) const {
  const Dataflow& flow = fused_.flow;
  const Operation& operation = flow[id];
  if (!shares.bounds.empty()) return divide_at(flow, id, shares.bounds);
  if (shares.owner) {
    if (place_.gathers_each_step && rule_of(flow.node(id)).is_view) return std::nullopt;
    return DividedOperation{Division::owned_by(*shares.owner, place_.count),
                            std::vector<std::optional<Division>>(operation.inputs.size())};
  }
  for (size_t slot = 0; slot < operation.inputs.size() && !place_.gathers_each_step; ++slot) {
    const ValueId input = operation.inputs[slot];
    const Division* const division = division_of(input);
    // With a second reader, both tensors might have to be gathered.
    if (!division || division->axis == Division::kNoAxis || reads_[input] != 1) continue;
    if (std::optional<DividedOperation> divided = divide_like(flow, id, slot, *division)) return divided;
  }
  return std::nullopt;
}

ValueId ShardDistribution::source_of(ValueId value) const {
  const auto& sources = fused_.retyped.sources;
  for (auto found = sources.find(value); found != sources.end(); found = sources.find(value))
    value = found->second;
  return value;
}

OperationId ShardDistribution::writer_of(ValueId value) const {
  return value == kNoValue ? kNoOperation : writers_[source_of(value)];
}

const Division* ShardDistribution::division_of(ValueId value) const {
  const OperationId writer = writer_of(value);
  return writer != kNoOperation && divided_[writer] ? &divided_[writer]->output : nullptr;
}

bool ShardDistribution::reads_own_share(OperationId id, size_t slot) const {
  const ValueId input = fused_.flow[id].inputs[slot];
  const Division* const division = division_of(input);
  return division && divided_[id] && divided_[id]->inputs[slot] == *division && source_of(input) == input &&
         !place_.gathers_each_step;
}

// With no reader, all shards need it.
void ShardDistribution::need_whole(ValueId value, OperationId reader) {
  const Division* const division = division_of(value);
  if (!division) return;
  std::vector<bool>& receivers = receivers_[source_of(value)];
  receivers.resize(place_.count);
  for (uint32_t shard = 0; shard < place_.count; ++shard) {
    const bool is_owner = division->axis == Division::kNoAxis && division->size_on(shard) > 0;
    if (!is_owner && (reader == kNoOperation || runs_on(reader, shard))) receivers[shard] = true;
  }
}

std::vector<uint32_t> ShardDistribution::receivers_of(ValueId value) const {
  std::vector<uint32_t> shards;
  const auto found = receivers_.find(value);
  for (uint32_t shard = 0; found != receivers_.end() && shard < place_.count; ++shard) {
    if (found->second[shard]) shards.push_back(shard);
  }
  return shards;
}

}  // namespace cuelight
