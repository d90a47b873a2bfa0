#include "cuelight/runtime/plan/task_graph_wire.h"

#include <algorithm>

#include "cuelight/runtime/support/wire_lists.h"

namespace cuelight {
namespace {

using WireNode = wire::TaskGraph::Node;

// Saturates, so that no unknown 16-bit enumerant wraps round to a known 8-bit one.
template <class To, class From>
constexpr To same_number(From value) {
  return static_cast<To>(std::min<uint16_t>(static_cast<uint16_t>(value), UINT8_MAX));
}

static_assert(same_number<TaskNode::Kind>(WireNode::Kind::WAIT) == TaskNode::Kind::kWait);
static_assert(same_number<TaskNode::Kind>(WireNode::Kind::NOTIFY) == TaskNode::Kind::kNotify);
static_assert(same_number<Split::Kind>(wire::Split::Kind::EXCLUDE) == Split::Kind::kExclude);
static_assert(same_number<Split::Reason>(wire::Split::Reason::DEADLOCK) == Split::Reason::kDeadlock);

}  // namespace

void write_task_graph(wire::TaskGraph::Builder out, const TaskGraph& graph) {
  out.setCubeCores(graph.device.cube);
  out.setVectorCores(graph.device.vector);
  write_each(out.initNodes(graph.nodes.size()), graph.nodes, [](auto written, const TaskNode& node) {
    written.setId(node.id);
    written.setStream(node.stream);
    written.setKind(same_number<WireNode::Kind>(node.kind));
    written.setScope(node.scope);
    written.setEvent(node.event);
    written.setCubeCores(node.demand.cube);
    written.setVectorCores(node.demand.vector);
    written.setIsMix1To2(node.is_mix_1_to_2);
    written.setHasBarrier(node.has_barrier);
  });
}

TaskGraph read_task_graph(wire::TaskGraph::Reader in) {
  TaskGraph graph{.device = {in.getCubeCores(), in.getVectorCores()}};
  const auto nodes = in.getNodes();
  graph.nodes.reserve(nodes.size());
  for (const WireNode::Reader node : nodes) {
    graph.nodes.push_back({.id = node.getId(),
                           .stream = node.getStream(),
                           .kind = same_number<TaskNode::Kind>(node.getKind()),
                           .scope = node.getScope(),
                           .event = node.getEvent(),
                           .demand = {node.getCubeCores(), node.getVectorCores()},
                           .is_mix_1_to_2 = node.getIsMix1To2(),
                           .has_barrier = node.getHasBarrier()});
  }
  return graph;
}

void write_splits(capnp::List<wire::Split>::Builder out, std::span<const Split> splits) {
  write_each(out, splits, [](auto written, const Split& split) {
    written.setNode(split.node);
    written.setKind(same_number<wire::Split::Kind>(split.kind));
    written.setReason(same_number<wire::Split::Reason>(split.reason));
  });
}

std::vector<Split> read_splits(capnp::List<wire::Split>::Reader in) {
  std::vector<Split> splits;
  splits.reserve(in.size());
  for (const wire::Split::Reader split : in) {
    splits.push_back({split.getNode(), same_number<Split::Kind>(split.getKind()),
                      same_number<Split::Reason>(split.getReason())});
  }
  return splits;
}

}  // namespace cuelight
