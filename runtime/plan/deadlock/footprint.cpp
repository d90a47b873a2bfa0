#include "cuelight/runtime/plan/deadlock/footprint.h"

namespace cuelight::deadlock {

Needs Needs::of(const TaskNode& node) {
  if (node.kind != TaskNode::Kind::kCompute) return {};
  Needs needs{.largest = node.demand, .is_wide = node.is_mix_1_to_2};
  if (node.has_barrier && node.demand.cube > 0) {
    needs.pin.cube = node.demand.cube;
  } else if (node.has_barrier && node.demand.vector > 0) {
    needs.pin.vector = node.demand.vector;
  }
  return needs;
}

Needs Needs::merge(const Needs& a, const Needs& b) {
  return {widest(a.largest, b.largest),
          {std::min(a.pin.cube, b.pin.cube), std::min(a.pin.vector, b.pin.vector)},
          a.is_wide || b.is_wide};
}

std::optional<CoreCounts> footprint(const Needs& needs, CoreCounts device) {
  const auto if_allowed = [&](int64_t cube, int64_t vector) -> std::optional<CoreCounts> {
    if (cube > std::min(device.cube, needs.pin.cube)) return std::nullopt;
    if (vector > std::min(device.vector, needs.pin.vector)) return std::nullopt;
    return CoreCounts{static_cast<int>(cube), static_cast<int>(vector)};
  };
  const int64_t cube = needs.largest.cube;
  const int64_t vector = needs.largest.vector;
  if (!needs.is_wide && (cube == 0 || vector == 0)) return if_allowed(cube, vector);

  const int64_t pairs = std::max(cube, (vector + 1) / 2);
  const auto wide = if_allowed(pairs, 2 * pairs);
  if (needs.is_wide) return wide;
  const auto square = if_allowed(std::max(cube, vector), std::max(cube, vector));
  if (vector <= cube) return square ? square : wide;
  return wide ? wide : square;
}

void cut_for_footprints(const LinkedGraph& graph, Launches& launches) {
  Needs so_far;
  for (Index slot = 0; slot < graph.size(); ++slot) {
    const Index node = launches.node_in(slot);
    if (!launches.is_fused(node)) continue;
    const Needs own = Needs::of(graph.given.nodes[node]);
    so_far = launches.of(node).begin == slot ? own : Needs::merge(so_far, own);
    if (footprint(so_far, graph.given.device)) continue;
    const bool can_be_fused = footprint(own, graph.given.device).has_value();
    launches.split(node, can_be_fused ? Split::Kind::kBefore : Split::Kind::kExclude,
                   Split::Reason::kSyncall);
    so_far = own;
  }
}

}  // namespace cuelight::deadlock
