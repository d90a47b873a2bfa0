#include "cuelight/actors/link/shard_wire.h"

#include "cuelight/runtime/compiler/shards/divisible_product.h"

namespace cuelight {
namespace {

bool are_sound(const NodeShares& shares, uint32_t shards) {
  const Bounds& bounds = shares.bounds;
  if (shares.owner) return *shares.owner < shards;
  return bounds.size() == shards + 1 && bounds.front() == 0 && bounds.back() > 0 &&
         std::ranges::is_sorted(bounds);
}

// Only a product that expects a share may read one.
bool reads_shares_soundly(const Graph& graph, const Node& node) {
  const auto product = node.shares.divides_weights ? divisible_product(graph, node) : std::nullopt;
  for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
    if (node.inputs[slot] == kNoValue || !graph.values[node.inputs[slot]].share) continue;
    if (!product || std::ranges::count(product->weights, slot, &DivisibleProduct::Weight::slot) == 0)
      return false;
  }
  return true;
}

}  // namespace

void write_shares(wire::Part::Shard::Builder out, const Graph& graph) {
  const auto has_shares = [](const Node& node) { return node.shares != NodeShares(); };
  auto nodes = out.initNodes(std::ranges::count_if(graph.nodes, has_shares));
  for (unsigned index = 0; const NodeId id : graph.nodes.ids()) {
    if (!has_shares(graph.nodes[id])) continue;
    const NodeShares& shares = graph.nodes[id].shares;
    auto node = nodes[index++];
    node.setNode(index_of(id));
    node.setBounds({shares.bounds.data(), shares.bounds.size()});
    node.setOwner(shares.owner.value_or(0));
    node.setDividesWeights(shares.divides_weights);
  }
  auto weights = out.initWeights(
      std::ranges::count_if(graph.values, [](const Value& value) { return value.share.has_value(); }));
  for (unsigned index = 0; const ValueId id : graph.values.ids()) {
    const std::optional<WeightShare>& share = graph.values[id].share;
    if (!share) continue;
    auto weight = weights[index++];
    weight.setValue(index_of(id));
    weight.setAxis(share->axis);
    weight.setWholeSize(share->whole_size);
  }
}

ReceivedShares read_shares(wire::Part::Reader in) {
  ReceivedShares shares{{in.getIndex(), in.getCount()}};
  for (const auto node : in.getShard().getNodes()) {
    NodeShares own{.divides_weights = node.getDividesWeights()};
    for (const int64_t bound : node.getBounds()) own.bounds.push_back(bound);
    if (own.bounds.empty()) own.owner = node.getOwner();
    shares.nodes.emplace_back(NodeId{node.getNode()}, std::move(own));
  }
  for (const auto weight : in.getShard().getWeights())
    shares.weights.emplace_back(ValueId{weight.getValue()},
                                WeightShare{weight.getAxis(), weight.getWholeSize()});
  return shares;
}

Status apply_shares(const ReceivedShares& shares, Graph& graph) {
  const Failure unsound = invalid("its shares do not fit its graph");
  for (const auto& [id, own] : shares.nodes) {
    if (!graph.nodes.has(id) || !are_sound(own, shares.place.count)) return unsound;
    graph.nodes[id].shares = own;
  }
  for (const auto& [id, share] : shares.weights) {
    if (!graph.values.has(id) || !graph.values[id].constant ||
        share.axis >= graph.values[id].constant->type().rank())
      return unsound;
    graph.values[id].share = share;
    CUELIGHT_TRY(check_limits(graph.values[id].whole_type()));
  }
  const auto is_share = [&](const GraphPort& port) { return graph.values[port.value].share.has_value(); };
  if (std::ranges::any_of(graph.inputs, is_share) || std::ranges::any_of(graph.outputs, is_share) ||
      !std::ranges::all_of(graph.nodes, [&](const Node& node) { return reads_shares_soundly(graph, node); }))
    return unsound;
  return {};
}

}  // namespace cuelight
