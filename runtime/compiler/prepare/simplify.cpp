#include "cuelight/runtime/compiler/prepare/simplify.h"

#include <bit>
#include <cmath>

#include "cuelight/runtime/compiler/fusion/quantized_units.h"
#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/compiler/prepare/held_weights.h"
#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/stages/string_values.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/scan.h"

namespace cuelight {
namespace {

// How much folding may add to a model's weights. Past it, runs compute the rest.
constexpr size_t kMostGrowthBytes = size_t{2} << 30;
constexpr size_t kLeastGrowthBytes = size_t{1} << 20;  // For shapes and scalars, under any cap.

// Half of what the cap leaves, so that runs have the rest. Weights that are past it are for several workers,
// a plan or the caller's memory.
size_t allowed_growth(size_t weight_bytes) {
  const size_t free_bytes = work_limits().free_bytes;
  return std::clamp((weight_bytes < free_bytes ? free_bytes - weight_bytes : free_bytes) / 2,
                    kLeastGrowthBytes, kMostGrowthBytes);
}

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
  const double least_infinite = is_unrounded(tensor.dtype())
                                    ? std::bit_cast<float>(static_cast<uint32_t>(
                                          least_non_finite_bits(DType::kFloat32, tensor.dtype())))
                                    : INFINITY;
  constexpr int64_t kElementsPerPiece = 1 << 20;  // Some milliseconds, if each is looked at.
  for (int64_t first = 0, size = tensor.size(); first < size && check_stop(); first += kElementsPerPiece) {
    const int64_t count = std::min(kElementsPerPiece, size - first);
    const Tensor piece({tensor.dtype(), {count}}, tensor.data() + first * size_of(tensor.dtype()));
    if (!has_non_finite(piece, piece.dtype())) continue;
    for (int64_t index = 0; index < count; ++index) {
      if (!(piece.as_double(index) < least_infinite)) return true;
    }
  }
  return false;
}

class ConstantFolder {
 public:
  ConstantFolder(Graph& graph, const Evaluate& evaluate, Rounding rounding)
      : graph_(graph),
        evaluate_(evaluate),
        rounding_(rounding),
        facts_(constant_facts(graph)),
        strings_(graph),
        uses_(count_uses(graph)) {
    for (const GraphPort& input : graph.inputs) facts_[input.value] = {};  // A run may override a default.
    for (const Fact& fact : facts_) {
      if (fact.data) held_.add(*fact.data);
    }
    growth_ = allowed_growth(held_.bytes());
    most_bytes_ = held_.bytes() + growth_;
  }

  // What does not fit is left to the runs.
  Status fold(const Node& node) {
    if (!are_constant(node.inputs) || strings_.are_used_by(node) || rule_of(node).runs_between_stages())
      return {};
    // A result may replace an input, or be a weight that is there already.
    size_t most_result_bytes = growth_;
    for (const ValueId input : present(node.inputs)) most_result_bytes += facts_[input].type.byte_size();
    const Status inferred = infer_node(graph_, node, facts_, most_result_bytes, rounding_, evaluate_);
    CUELIGHT_TRY(check_stop());
    // No run may ever come to a node in a body, so only one that does is to fail.
    if (!inferred && (node.within != kMainGraph || inferred.error().kind == ErrorKind::kUnavailable))
      return {};
    CUELIGHT_TRY(inferred);
    if (!are_constant(node.outputs)) return {};
    if (!makes_a_fault(node) && try_to_keep(node)) return {};
    for (const ValueId output : present(node.outputs)) facts_[output].data.reset();
    return {};
  }

 private:
  static std::vector<ValueId> present(std::vector<ValueId> values) {
    std::erase(values, kNoValue);
    return values;
  }

  bool are_constant(const std::vector<ValueId>& values) const {
    return std::ranges::all_of(values,
                               [&](ValueId value) { return value == kNoValue || facts_[value].data; });
  }

  bool makes_a_fault(const Node& node) const {
    const auto is_fault = [&](ValueId value) {
      return value != kNoValue && looks_like_a_fault(*facts_[value].data);
    };
    // A faulty weight keeps its name, while a number may be a bound.
    const auto is_bound = [&](ValueId value) { return is_fault(value) && facts_[value].type.size() == 1; };
    return std::ranges::any_of(node.outputs, is_fault) && std::ranges::none_of(node.inputs, is_bound);
  }

  bool try_to_keep(const Node& node) {
    const std::vector<ValueId> inputs = present(node.inputs);
    const std::vector<ValueId> outputs = present(node.outputs);
    for (const ValueId input : inputs) held_.shared(*facts_[input].data);  // A later result may equal it.
    for (const ValueId output : outputs) {
      Tensor& result = *facts_[output].data;
      held_.add(result);
      Tensor shared = held_.shared(result);
      held_.add(shared);
      held_.remove(std::exchange(result, std::move(shared)));
    }
    for (const ValueId input : inputs) {
      if (--uses_[input] == 0) held_.remove(*facts_[input].data);
    }
    if (held_.bytes() > most_bytes_) {
      for (const ValueId input : inputs) {
        if (uses_[input]++ == 0) held_.add(*facts_[input].data);
      }
      for (const ValueId output : outputs) held_.remove(*facts_[output].data);
      return false;
    }
    for (const ValueId output : outputs) graph_.values[output].constant = facts_[output].data;
    // At once, so that a model whose every weight is transposed is not in memory twice.
    for (const ValueId input : inputs) {
      if (uses_[input] > 0) continue;
      facts_[input].data.reset();
      graph_.values[input].constant.reset();
    }
    return true;
  }

  Graph& graph_;
  const Evaluate& evaluate_;
  Rounding rounding_;
  Facts facts_;
  StringValues strings_;
  Table<ValueId, int> uses_;
  HeldWeights held_;
  size_t growth_ = 0;
  size_t most_bytes_ = 0;
};

Status fold_constants(Graph& graph, const Evaluate& evaluate, Rounding rounding,
                      const std::function<bool(NodeId)>& is_kept) {
  ConstantFolder folder(graph, evaluate, rounding);
  for (const NodeId id : graph.nodes.ids()) {
    if (!is_kept(id)) CUELIGHT_TRY(folder.fold(graph.nodes[id]));
  }
  prune(graph);
  assign_stages(graph);
  return check_stop();
}

}  // namespace

Status simplify(Graph& graph, const Evaluate& evaluate, Rounding rounding, bool keeps_integers) {
  prune(graph);
  const auto dequantizes = [&](NodeId id) { return graph.nodes[id].op == "DequantizeLinear"; };
  if (!keeps_integers || !std::ranges::count(graph.nodes, "QuantizeLinear", &Node::op))
    return fold_constants(graph, evaluate, rounding, [](NodeId) { return false; });
  // The integers and their scales may have to be folded first.
  CUELIGHT_TRY(fold_constants(graph, evaluate, rounding, dequantizes));
  const Table<NodeId, bool> is_kept = find_integer_weights(graph);
  return fold_constants(graph, evaluate, rounding, [&](NodeId id) { return is_kept[id]; });
}

}  // namespace cuelight
