#include "cuelight/runtime/ops/control/bodies.h"

#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Status expect_body_count(const Body& body, std::string_view role, size_t count, int64_t wanted) {
  if (std::cmp_equal(count, wanted)) return {};
  return invalid("its {} has {} {}, but must have {}", body.name, count, role, wanted);
}

Status check_body_counts(const Node& node, const Body& body) {
  const std::span<const ValueId> own = node.own_inputs();
  const int64_t outputs = std::ssize(node.outputs);
  const int64_t optional = node.op == "Loop" ? 2 : is_batched_scan(node) ? 1 : 0;
  const int64_t given = std::ssize(own) - optional;
  if (given < 0 || std::ranges::count(std::span(node.inputs).subspan(optional), kNoValue))
    return invalid("an input is omitted, but it is required");
  if (node.op == "If") {
    CUELIGHT_TRY(expect_body_count(body, "inputs", body.inputs.size(), 0));
    return expect_body_count(body, "outputs", body.outputs.size(), outputs);
  }
  if (body.inputs.empty()) return invalid("its {} has no inputs", body.name);
  // The counter is the model's own only in a Loop.
  const bool is_loop = node.op == "Loop";
  CUELIGHT_TRY(expect_body_count(body, "inputs", body.inputs.size() - !is_loop,
                                 std::ssize(own) - is_batched_scan(node)));
  const int64_t scanned = node.op == "Scan" ? node.attributes.integer("num_scan_inputs", 1)
                          : is_loop         ? 0
                                            : given;
  if (node.op == "Scan" && (scanned < 1 || scanned > given))
    return invalid("num_scan_inputs is {}, but it has {} inputs", scanned, given);
  if (given - scanned > outputs)
    return invalid("it carries {} values, but has {} outputs", given - scanned, outputs);
  return expect_body_count(body, "outputs", body.outputs.size(), outputs + is_loop);
}

}  // namespace

BodyOwners owners_of_bodies(const Graph& graph) {
  BodyOwners owners;
  for (const NodeId id : graph.nodes.ids()) {
    for (const Body& body : graph.nodes[id].bodies) owners.emplace(body.id, id);
  }
  return owners;
}

Table<ValueId, BodyId> homes_of_values(const Graph& graph) {
  Table<ValueId, BodyId> homes(graph.values.size(), kMainGraph);
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) homes[output] = node.within;
    }
    for (const Body& body : node.bodies) {
      for (const ValueId input : body.inputs) homes[input] = body.id;
    }
  }
  return homes;
}

Status check_bodies_of(const Node& node, const OpRule& rule) {
  size_t outputs = 0;
  for (const Body& body : node.bodies) {
    if (!std::ranges::count(rule.bodies, body.name))
      return invalid("unknown attribute '{}'", printable(body.name));
    outputs += body.outputs.size();
  }
  for (const std::string_view name : rule.bodies) {
    if (std::ranges::count(node.bodies, name, &Body::name) != 1)
      return invalid("it must have one subgraph as its attribute '{}'", name);
  }
  if (outputs > node.inputs.size()) return invalid("its subgraphs have more outputs than it reads");
  for (const Body& body : node.bodies) CUELIGHT_TRY(check_body_counts(node, body));
  return {};
}

Status check_nesting(const Graph& graph) {
  const BodyOwners owners = owners_of_bodies(graph);
  const auto outer_of = [&](BodyId body) { return graph.nodes[owners.at(body)].within; };
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    const auto is_anothers = [&](const Body& body) {
      return body.id == kMainGraph || owners.at(body.id) != id;
    };
    if (std::ranges::any_of(node.bodies, is_anothers) ||
        (node.bodies.size() == 2 && node.bodies[0].id == node.bodies[1].id))
      return invalid("a subgraph of {} has the id of another", describe(node));
    int depth = 0;
    for (BodyId body = node.within; body != kMainGraph; body = outer_of(body)) {
      if (!owners.contains(body)) return invalid("{} is in a subgraph of no node", describe(node));
      if (++depth > kMaxNesting) return invalid("subgraphs nest past the limit of {} levels", kMaxNesting);
    }
  }
  if (owners.empty()) return {};

  const Table<ValueId, BodyId> homes = homes_of_values(graph);
  const auto check_reads = [&](std::span<const ValueId> values, BodyId from) -> Status {
    for (const ValueId value : values) {
      BodyId body = from;
      while (value != kNoValue && body != homes[value]) {
        if (body == kMainGraph)
          return invalid("tensor '{}' is read outside its subgraph", printable(graph.values[value].name));
        body = outer_of(body);
      }
    }
    return {};
  };
  for (const Node& node : graph.nodes) {
    CUELIGHT_TRY(check_reads(node.own_inputs(), node.within));
    for (const Body& body : node.bodies) CUELIGHT_TRY(check_reads(node.outputs_of(body), body.id));
  }
  for (const GraphPort& output : graph.outputs) CUELIGHT_TRY(check_reads({&output.value, 1}, kMainGraph));
  return {};
}

}  // namespace cuelight
