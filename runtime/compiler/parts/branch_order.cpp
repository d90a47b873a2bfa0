#include "cuelight/runtime/compiler/parts/branch_order.h"

#include <deque>

#include "cuelight/runtime/compiler/parts/costs.h"

namespace cuelight {
namespace {

// Each piece of an If is a further pass in every run, so a small If stays whole.
constexpr size_t kLargeIfsInAModel = 16;
// Scalars and lists of sizes are read all over a branch, and say nothing about a node's place.
constexpr size_t kLeastPlacedWeightBytes = 1024;

// Its largest, or kNoValue.
ValueId placed_weight_of(const Graph& graph, NodeId id) {
  ValueId largest = kNoValue;
  size_t bytes = kLeastPlacedWeightBytes - 1;
  for (const ValueId input : graph.nodes[id].inputs) {
    if (input == kNoValue || resident_bytes(graph.values[input]) <= bytes) continue;
    largest = input;
    bytes = resident_bytes(graph.values[input]);
  }
  return largest;
}

}  // namespace

std::vector<IfBranches> find_ifs_to_cut(const Graph& graph) {
  std::unordered_map<BodyId, std::vector<NodeId>> members;
  for (const NodeId id : graph.nodes.ids()) members[graph.nodes[id].within].push_back(id);
  const std::unordered_map<BodyId, size_t> bytes = weight_bytes_in_bodies(graph);
  std::vector<IfBranches> found;
  for (const NodeId id : members[kMainGraph]) {
    const std::vector<Body>& bodies = graph.nodes[id].bodies;
    if (graph.nodes[id].op != "If") continue;
    const size_t own = std::max(bytes.at(bodies[0].id), bytes.at(bodies[1].id));
    if (own >= kLeastPlacedWeightBytes && own > bytes.at(kMainGraph) / kLargeIfsInAModel)
      found.push_back({id, {members[bodies[0].id], members[bodies[1].id]}});
  }
  return found;
}

std::vector<NodeId> interleave(const Graph& graph, const IfBranches& branches) {
  const bool is_first_longer = branches.nodes[0].size() >= branches.nodes[1].size();
  const std::vector<NodeId>& longer = branches.nodes[!is_first_longer];
  const std::vector<NodeId>& shorter = branches.nodes[is_first_longer];
  const Table<ValueId, ValueId> holders = first_holders(graph);
  std::unordered_map<ValueId, std::deque<size_t>> readers;  // Their places in the longer branch.
  for (size_t place = 0; place < longer.size(); ++place) {
    if (const ValueId weight = placed_weight_of(graph, longer[place]); weight != kNoValue)
      readers[holders[weight]].push_back(place);
  }

  // A weight's n-th reader in the shorter branch follows its n-th reader in the longer one.
  std::vector<std::vector<NodeId>> followers(longer.size());
  size_t matched = 0, weighted = 0;
  for (const NodeId id : shorter) {
    const ValueId weight = placed_weight_of(graph, id);
    if (weight == kNoValue) continue;
    ++weighted;
    if (std::deque<size_t>& places = readers[holders[weight]]; !places.empty()) {
      followers[places.front()].push_back(id);
      places.pop_front();
      ++matched;
    }
  }
  if (2 * matched <= weighted) {  // The branches have little in common, so they go at one pace.
    followers.assign(longer.size(), {});
    for (size_t place = 0; place < shorter.size(); ++place)
      followers[place * longer.size() / shorter.size()].push_back(shorter[place]);
  }
  std::vector<NodeId> order;
  for (size_t place = 0; place < longer.size(); ++place) {
    order.push_back(longer[place]);
    std::ranges::copy(followers[place], std::back_inserter(order));
  }
  return order;
}

}  // namespace cuelight
