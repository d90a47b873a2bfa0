#include "cuelight/runtime/compiler/parts/costs.h"

#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/compiler/prepare/gears.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/stages/staging.h"

namespace cuelight {
namespace {

// For each step, as if one stream ran them. Half is added for an arena's gaps, which is what ResNet-50 has.
Table<StepId, size_t> arena_in_use(const Program& program) {
  Table<BufferId, StepId> last_uses(program.buffers.size(), kNoStep);
  for (const StepId step : program.steps.ids()) {
    const auto use = [&](BufferId buffer) { last_uses[buffer] = step; };
    program.for_each_read(step, use);
    program.for_each_buffer(program.steps[step].outputs, use);
  }
  Table<StepId, size_t> taken(program.steps.size());
  Table<StepId, size_t> freed(program.steps.size());
  for (const BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.home != Buffer::Home::kArena) continue;
    taken[buffer.writer] += buffer.bytes;
    freed[last_uses[id]] += buffer.bytes;
  }
  Table<StepId, size_t> in_use;
  size_t kept = 0;
  for (const StepId step : program.steps.ids()) {
    kept += taken[step];
    in_use.add(kept + kept / 2);
    kept -= freed[step];
  }
  return in_use;
}

size_t weight_bytes_among(const Graph& graph, std::span<const ValueId> inputs) {
  size_t bytes = 0;
  for (const ValueId input : inputs) bytes += input == kNoValue ? 0 : resident_bytes(graph.values[input]);
  return bytes;
}

// Of a table, a Gather reads only a few rows.
size_t weight_bytes_read(const Graph& graph, const Node& node) {
  const bool looks_up = node.op == "Gather" || node.op == "com.microsoft.GatherBlockQuantized";
  return weight_bytes_among(graph, std::span(node.inputs).subspan(looks_up));
}

// How often a run goes through each body.
std::unordered_map<BodyId, double> likely_repeats(const Graph& graph) {
  constexpr double kLikelyTrips = 16;
  // A larger trip count is only a bound, such as that of a while loop.
  constexpr double kMostLikelyTrips = 1024;
  const BodyOwners owners = owners_of_bodies(graph);
  const auto repeats_of = [&](const Node& node) {
    double own = node.op == "If" ? 0.5 : kLikelyTrips;
    if (node.op == "Loop" && node.inputs[0] != kNoValue) {
      const std::optional<Tensor>& trips = graph.values[node.inputs[0]].constant;
      if (trips && trips->dtype() == DType::kInt64 && trips->size() == 1 &&
          trips->as_double(0) <= kMostLikelyTrips)
        own = std::max(trips->as_double(0), 1.0);
    }
    return own;
  };
  std::unordered_map<BodyId, double> repeats{{kMainGraph, 1}};
  for (const auto& [body, owner] : owners) {
    double& product = repeats[body] = 1;
    for (BodyId outer = body; outer != kMainGraph; outer = graph.nodes[owners.at(outer)].within)
      product *= repeats_of(graph.nodes[owners.at(outer)]);
  }
  return repeats;
}

Costs costs_without_sizes(const Graph& graph, const Target& target) {
  // Little beside any weight, and enough to prefer even node counts and cuts that few tensors cross.
  constexpr double kNodeNanoseconds = 1000;
  constexpr size_t kTensorBytes = 64;
  Costs costs{.arena_bytes = Table<NodeId, size_t>(graph.nodes.size()),
              .bytes = Table<ValueId, size_t>(graph.values.size(), kTensorBytes),
              .has_sizes = false};
  const std::unordered_map<BodyId, double> repeats = likely_repeats(graph);
  for (const Node& node : graph.nodes) {
    const double reading = static_cast<double>(weight_bytes_read(graph, node)) / target.bytes_per_nanosecond;
    costs.nanoseconds.add(repeats.at(node.within) * (kNodeNanoseconds + reading));
  }
  return costs;
}

// Only its opening stage has sizes ahead of a run.
Result<Costs> costs_of_stages(const Plan& plan, const Signature& signature, const Target& target) {
  Costs costs = costs_without_sizes(*plan.graph, target);
  const Staging staging(plan);
  if (!staging.opening()) return costs;
  const Stage& stage = staging.stages()[*staging.opening()];
  CUELIGHT_ASSIGN(const Costs own, costs_at(stage.plan, staging.for_opening(signature), target));
  for (const NodeId node : stage.whole_nodes.ids()) {
    costs.nanoseconds[stage.whole_nodes[node]] = own.nanoseconds[node];
    costs.arena_bytes[stage.whole_nodes[node]] = own.arena_bytes[node];
  }
  for (const ValueId value : stage.whole_values.ids())
    costs.bytes[stage.whole_values[value]] = own.bytes[value];
  costs.has_sizes = true;
  return costs;
}

}  // namespace

Result<Costs> costs_at(const Plan& plan, const Signature& signature, const Target& target) {
  if (has_stages(*plan.graph)) return costs_of_stages(plan, signature, target);
  CUELIGHT_ASSIGN(const Program program, make_program(plan, signature, target));
  const Graph& graph = *plan.graph;
  Costs costs{Table<NodeId, double>(graph.nodes.size()), Table<NodeId, size_t>(graph.nodes.size())};
  for (const ValueId value : graph.values.ids()) costs.bytes.add(program.facts[value].type.byte_size());
  if (graph.nodes.empty()) return costs;

  // A step that only moves data is charged to the next node, for which it mostly does so.
  const Table<StepId, size_t> in_use = arena_in_use(program);
  auto node = static_cast<NodeId>(graph.nodes.size() - 1);
  for (size_t index = program.steps.size(); index-- > 0;) {
    const auto step = static_cast<StepId>(index);
    if (program.steps[step].main != kNoNode) node = program.steps[step].main;
    costs.nanoseconds[node] += program.steps[step].nanoseconds;
    costs.arena_bytes[node] = std::max(costs.arena_bytes[node], in_use[step]);
  }
  return costs;
}

Costs assumed_costs(const Plan& plan, const Target& target, std::span<const int64_t> sizes) {
  const std::vector<bool> shape_inputs = find_shape_inputs(*plan.graph);
  for (const Feeds& feeds : assumed_feeds(*plan.graph, sizes, largest_gear(plan))) {
    const Result<Signature> signature = signature_of(feeds, shape_inputs);
    if (!signature) continue;
    if (Result<Costs> costs = costs_at(plan, *signature, target)) return std::move(*costs);
  }
  return costs_without_sizes(*plan.graph, target);
}

std::unordered_map<BodyId, size_t> weight_bytes_in_bodies(const Graph& graph) {
  const BodyOwners owners = owners_of_bodies(graph);
  std::unordered_map<BodyId, size_t> bytes{{kMainGraph, 0}};
  for (const auto& [body, owner] : owners) bytes[body] = 0;
  for (const Node& node : graph.nodes) {
    const size_t own = weight_bytes_among(graph, node.inputs);
    for (BodyId body = node.within; body != kMainGraph; body = graph.nodes[owners.at(body)].within)
      bytes[body] += own;
    bytes[kMainGraph] += own;
  }
  return bytes;
}

Table<ValueId, ValueId> first_holders(const Graph& graph) {
  Table<ValueId, ValueId> holders;
  std::map<std::pair<const std::byte*, size_t>, ValueId> first;
  for (const ValueId id : graph.values.ids()) {
    const Value& value = graph.values[id];
    const std::optional<Tensor>& weight = value.widened ? value.widened : value.constant;
    holders.add(weight ? first.try_emplace({weight->data(), weight->bytes().size()}, id).first->second : id);
  }
  return holders;
}

size_t resident_bytes(const Value& value) {
  return value.widened ? value.widened->bytes().size() : value.constant ? value.constant->bytes().size() : 0;
}

}  // namespace cuelight
