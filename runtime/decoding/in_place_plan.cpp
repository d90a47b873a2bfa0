#include "cuelight/runtime/decoding/in_place_plan.h"

#include <bit>

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/compiler/prepare/resolved_options.h"

namespace cuelight {

std::optional<InPlacePlan> make_in_place_plan(const Plan& whole, Graph graph, std::vector<StatePorts> caches,
                                              std::span<const ValueId> given) {
  InPlacePlan made{.caches = std::move(caches)};
  const std::vector<GraphPort> inputs = std::exchange(graph.inputs, {});
  const std::vector<GraphPort> outputs = std::exchange(graph.outputs, {});
  Table<ValueId, int> reads(graph.values.size());
  for (uint32_t port = 0; port < outputs.size(); ++port) {
    if (std::ranges::count(made.caches, port, &StatePorts::output) > 0) continue;
    made.output_ports.push_back(port);
    reads[graph.outputs.emplace_back(outputs[port]).value] += 2;  // So that no past is one.
  }

  Table<ValueId, bool> is_defined(graph.values.size());
  for (const ValueId value : graph.values.ids()) is_defined[value] = graph.values[value].constant.has_value();
  Table<NodeId, Node> nodes;
  for (const NodeId id : needed_nodes(graph, [&](ValueId value) { return is_defined[value]; })) {
    const Node& node = nodes[nodes.add(std::move(graph.nodes[id]))];
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) reads[input] += reads_data(node) ? 1 : 2;
    }
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) is_defined[output] = true;
    }
  }
  graph.nodes = std::move(nodes);

  for (uint32_t port = 0; port < inputs.size(); ++port) {
    if (reads[inputs[port].value] == 0 || std::ranges::count(made.caches, port, &StatePorts::input) > 0)
      continue;
    made.input_ports.push_back(port);
    graph.inputs.push_back(inputs[port]);
  }
  for (const StatePorts& cache : made.caches) {
    const GraphPort& past = graph.inputs.emplace_back(inputs[cache.input]);
    if (reads[past.value] != 1 || past.port.has_default) return std::nullopt;
  }
  for (const ValueId value : given) graph.inputs.push_back({value, {graph.values[value].name}});
  for (const GraphPort& input : graph.inputs) is_defined[input.value] = true;
  for (const ValueId value : graph.values.ids()) {
    if (reads[value] > 0 && !is_defined[value]) return std::nullopt;
  }

  made.plan = plan_of_piece(whole, std::move(graph));
  ScheduleOptions& schedule = made.plan.options.schedule;
  // The cost model would take the caches' bounds for their sizes.
  if (schedule.streams.value_or(ScheduleOptions::kAutoStreams) == ScheduleOptions::kAutoStreams)
    schedule.streams = 1;
  return made;
}

int64_t RunLengths::bucket() const {
  constexpr uint64_t kLeastBucket = 2048;  // It sizes only scratch memory.
  int64_t rows = std::max<int64_t>(total, 1);
  for (const int64_t last : last_keys.values<int32_t>()) rows = std::max(rows, last + 1);
  return static_cast<int64_t>(std::max(std::bit_ceil(static_cast<uint64_t>(rows)), kLeastBucket));
}

std::optional<uint32_t> only_port_of(const std::vector<GraphPort>& ports, ValueId value) {
  if (std::ranges::count(ports, value, &GraphPort::value) != 1) return std::nullopt;
  return std::ranges::find(ports, value, &GraphPort::value) - ports.begin();
}

}  // namespace cuelight
