#include "cuelight/runtime/compiler/parts/partition.h"

#include <numeric>

#include "cuelight/runtime/compiler/parts/balance.h"
#include "cuelight/runtime/compiler/parts/extract.h"

namespace cuelight {
namespace {

// Balancing this many takes under a millisecond for each host, and places a cut to within 1%.
constexpr size_t kMostCandidateCuts = 512;
constexpr size_t kCandidateCutsPerHost = 4;  // coarsen() may keep only a third.

Result<Grouping> candidate_groups(const Plan& plan, const Costs& costs, size_t host_count) {
  const Graph& graph = *plan.graph;
  CUELIGHT_ASSIGN(const ResolvedOptions resolved, resolve_options(graph, plan.options.schedule));
  if (host_count == 1) return Grouping{Table<NodeId, uint32_t>(graph.nodes.size())};
  return coarsen(graph, costs, find_atomic_groups(graph, plan.options, resolved),
                 std::max(kMostCandidateCuts, kCandidateCutsPerHost * host_count));
}

Grouping merge_into_parts(Grouping groups, const std::vector<Assignment>& assignments) {
  std::vector<uint32_t> part_of;
  for (uint32_t part = 0; part < assignments.size(); ++part) part_of.resize(assignments[part].end, part);
  for (uint32_t& group : groups.group_of) group = part_of[group];
  groups.count = assignments.size();
  return groups;
}

Result<Partition> cut_by(const Plan& plan, std::span<const Host> hosts, const Costs& costs) {
  CUELIGHT_ASSIGN(Grouping groups, candidate_groups(plan, costs, hosts.size()));
  CUELIGHT_ASSIGN(const std::vector<Assignment> assignments,
                  balance(RangeCosts(*plan.graph, costs, groups), hosts));
  Partition result = extract_parts(plan, merge_into_parts(std::move(groups), assignments));
  for (size_t part = 0; part < assignments.size(); ++part) result.parts[part].host = assignments[part].host;
  return result;
}

void describe_parts(Partition& partition, std::span<const Host> hosts, const Costs& costs) {
  const double total = std::accumulate(costs.nanoseconds.begin(), costs.nanoseconds.end(), 0.0);
  for (Part& part : partition.parts) {
    const Graph& graph = *part.plan.graph;
    part.info = {.worker = hosts[part.host].name,
                 .nodes = graph.nodes.size(),
                 .first_node = graph.nodes.empty() ? "" : graph.nodes.front().name,
                 .last_node = graph.nodes.empty() ? "" : graph.nodes.back().name,
                 .weight_bytes = resident_weight_bytes(graph),
                 .room_bytes = hosts[part.host].room_bytes,
                 .device = hosts[part.host].device};
    double nanoseconds = 0;
    for (const NodeId node : part.whole_nodes) {
      part.info.work_bytes = std::max(part.info.work_bytes, costs.arena_bytes[node]);
      nanoseconds += costs.nanoseconds[node];
    }
    part.info.share = total > 0 ? nanoseconds / total : 1.0 / static_cast<double>(partition.parts.size());
  }
  for (const auto& [from, to] : partition.crossings) {
    if (from.part == Terminal::kCaller || to.part == Terminal::kCaller) continue;
    Part& part = partition.parts[to.part];
    const GraphPort& input = part.plan.graph->inputs[to.port];
    part.info.arrivals.push_back(
        {input.port.name, from.part, costs.has_sizes ? costs.bytes[part.whole_values[input.value]] : 0});
  }
}

}  // namespace

Result<Partition> partition(const Plan& plan, std::span<const Host> hosts, const Target& target,
                            const Signature* measured) {
  if (hosts.empty()) return unavailable("there is no worker to put the model on");
  Costs costs = assumed_costs(plan, target);
  Result<Partition> cut = cut_by(plan, hosts, costs);
  // A guess at the sizes is no reason to refuse a model. A run that is too large says so itself.
  if (!cut) cut = cut_by(plan, hosts, costs = assumed_costs(plan, target, kLeastSizes));
  CUELIGHT_ASSIGN(Partition result, std::move(cut));
  if (measured) {
    CUELIGHT_ASSIGN(costs, costs_at(plan, *measured, target));
  }
  describe_parts(result, hosts, costs);
  return result;
}

size_t resident_weight_bytes(const Graph& graph) {
  size_t bytes = 0;
  const Table<ValueId, ValueId> holders = first_holders(graph);
  for (const ValueId id : graph.values.ids())
    bytes += holders[id] == id ? resident_bytes(graph.values[id]) : 0;
  return bytes;
}

}  // namespace cuelight
