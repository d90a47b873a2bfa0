#include "cuelight/runtime/compiler/simplify.h"

#include <bit>
#include <cmath>

#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/tensor/scan.h"

namespace cuelight {
namespace {

// How much folding may add to a model's weights. Past it, runs compute the rest.
constexpr int64_t kMaxGrowthBytes = int64_t{2} << 30;

void prune(Graph& graph) {
  const auto is_constant = [&](ValueId value) { return graph.values[value].constant.has_value(); };
  Table<NodeId, Node> nodes;
  for (const NodeId id : needed_nodes(graph, is_constant)) nodes.add(std::move(graph.nodes[id]));

  Table<ValueId, Value> values;
  Table<ValueId, ValueId> renumbered(graph.values.size(), kNoValue);
  const auto keep = [&](ValueId& value) {
    if (value == kNoValue) return;
    if (renumbered[value] == kNoValue) renumbered[value] = values.add(std::move(graph.values[value]));
    value = renumbered[value];
  };
  for (GraphPort& input : graph.inputs) keep(input.value);
  for (Node& node : nodes) {
    std::ranges::for_each(node.inputs, keep);
    std::ranges::for_each(node.outputs, keep);
    for (Body& body : node.bodies) std::ranges::for_each(body.inputs, keep);
  }
  for (GraphPort& output : graph.outputs) keep(output.value);
  graph.nodes = std::move(nodes);
  graph.values = std::move(values);
}

Table<ValueId, int> count_uses(const Graph& graph) {
  Table<ValueId, int> uses(graph.values.size());
  for (const GraphPort& output : graph.outputs) ++uses[output.value];
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) ++uses[input];
    }
  }
  return uses;
}

// -inf is how masks are written, but NaN and +inf are faults, which an overflow check should get to see.
bool looks_like_a_fault(const Tensor& tensor) {
  if (!has_non_finite(tensor, tensor.dtype())) return false;
  const double least_infinite = is_unrounded(tensor.dtype())
                                    ? std::bit_cast<float>(static_cast<uint32_t>(
                                          least_non_finite_bits(DType::kFloat32, tensor.dtype())))
                                    : INFINITY;
  for (int64_t index = 0, size = tensor.size(); index < size; ++index) {
    if (!(tensor.as_double(index) < least_infinite)) return true;
  }
  return false;
}

Status fold_constants(Graph& graph, const Evaluate& evaluate, Rounding rounding) {
  Facts facts = constant_facts(graph);
  for (const GraphPort& input : graph.inputs) facts[input.value] = {};  // A run may override a default.

  Table<ValueId, int> uses = count_uses(graph);
  int64_t room = kMaxGrowthBytes;
  const auto is_constant = [&](ValueId value) { return value == kNoValue || facts[value].data; };
  for (const Node& node : graph.nodes) {
    if (!std::ranges::all_of(node.inputs, is_constant) || find_rule(node.op)->runs_between_stages()) continue;
    const Status inferred = infer_node(graph, node, facts, std::max<int64_t>(room, 0), rounding, evaluate);
    // No run may ever come to a node in a body, so only one that does is to fail.
    if (!inferred && node.within != kMainGraph) continue;
    CUELIGHT_TRY(inferred);
    if (!std::ranges::all_of(node.outputs, is_constant)) continue;
    const auto is_fault = [&](ValueId value) {
      return value != kNoValue && looks_like_a_fault(*facts[value].data);
    };
    if (std::ranges::any_of(node.outputs, is_fault) && std::ranges::none_of(node.inputs, is_fault)) {
      for (const ValueId output : node.outputs) {
        if (output != kNoValue) facts[output].data.reset();
      }
      continue;
    }
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      graph.values[output].constant = facts[output].data;
      room -= static_cast<int64_t>(facts[output].type.byte_size());
    }
    // At once, so that a model whose every weight is transposed is not in memory twice.
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || --uses[input] > 0) continue;
      room += static_cast<int64_t>(facts[input].type.byte_size());
      facts[input].data.reset();
      graph.values[input].constant.reset();
    }
  }
  return {};
}

}  // namespace

Status simplify(Graph& graph, const Evaluate& evaluate, Rounding rounding) {
  prune(graph);
  CUELIGHT_TRY(fold_constants(graph, evaluate, rounding));
  prune(graph);
  assign_stages(graph);
  return {};
}

}  // namespace cuelight
