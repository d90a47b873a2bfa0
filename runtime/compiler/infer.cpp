#include "cuelight/runtime/compiler/infer.h"

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/custom/custom_rule.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Enough for the shapes, indices and positions of real models, and little for a cached schedule to hold.
// Larger tensors are computed by each run, with the same kernels.
constexpr size_t kFoldBytesPerShape = size_t{64} << 10;

// Weights that are still quantised are meant to stay so. This lets through a table for each of the 256 bytes.
constexpr size_t kDequantizedBytes = 1024;

// For all of those together, and under a cap a sixteenth of it at most. Real models have under 1 MiB.
constexpr size_t kSmallFoldBytes = size_t{32} << 20;
// Past that: a list of sizes, which takes no more than its node.
constexpr size_t kAlwaysFoldedBytes = kMaxRank * sizeof(int64_t);

// For all larger tensors on the way to a shape, which no run can compute in their place.
constexpr size_t kFoldBytesForAShape = size_t{256} << 20;

// Folding has one core, so it leaves products of more than about 20 ms to the runs.
constexpr double kMostFoldedMultiplyAdds = 1e9;

bool is_folded(const OpRule& rule, const NodeFacts& node, const Types& types, size_t fold_bytes) {
  if (needs_no_data(rule, types)) return true;
  if (rule.custom || node.node().shares.divides_weights) return false;
  for (size_t input = 0; input < node.input_count(); ++input) {
    if (node.has_input(input) && !node.constant(input)) return false;
  }
  if (rule.is_view && types.size() == 1) return true;
  size_t bytes = 0;
  for (const TensorType& type : types) bytes += type.byte_size();
  if (bytes > fold_bytes || rule.layout == LayoutUse::kChannelsLast) return false;
  return !rule.multiply_adds || rule.multiply_adds(node, types[0]) <= kMostFoldedMultiplyAdds;
}

Status infer_outputs(const Graph& graph, const Node& node, Facts& facts, size_t fold_bytes, Rounding rounding,
                     const Evaluate& evaluate) {
  const OpRule& rule = rule_of(node);
  const std::vector<const Fact*> inputs = facts_of(node.inputs, facts);
  const NodeFacts node_facts(node, inputs);
  if (!rule.infer) return invalid("it can run only between two stages");
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input] && !is_element_type(inputs[input]->type.dtype))
      return invalid("input {} is {}, but must be a tensor", input,
                     inputs[input]->type.dtype == DType::kSequence ? "a sequence" : "an empty optional");
  }
  for (const size_t input : rule.shape_inputs) {
    if (node_facts.has_input(input) && !node_facts.constant(input)) {
      return unsupported(
          "its output's shape depends on '{}', which is computed from shapes by way of tensors past the "
          "limit of {} MiB",
          printable(graph.values[node.inputs[input]].name), kFoldBytesForAShape >> 20);
    }
  }
  CUELIGHT_ASSIGN(Typing typing, infer_types(rule, node_facts, rounding, evaluate));
  Types& types = typing.outputs;
  std::vector<Tensor> data;
  if (is_folded(rule, node_facts, types, fold_bytes)) {
    CUELIGHT_ASSIGN(data, evaluate_typed(rule, node_facts, typing, evaluate));
  }
  for (size_t index = 0; index < types.size(); ++index) {
    if (!node_facts.has_output(index)) continue;
    if (rule.custom) CUELIGHT_TRY(check_declared_output(graph, node, index, types[index].dtype));
    Fact& fact = facts[node.outputs[index]];
    fact.type = std::move(types[index]);
    if (!data.empty()) fact.data = std::move(data[index]);
  }
  return {};
}

}  // namespace

Facts constant_facts(const Graph& graph) {
  Facts facts(graph.values.size());
  for (const ValueId value : graph.values.ids()) {
    if (const auto& constant = graph.values[value].constant)
      facts[value] = {graph.values[value].whole_type(), constant};
  }
  return facts;
}

std::vector<const Fact*> facts_of(const std::vector<ValueId>& values, const Facts& facts) {
  std::vector<const Fact*> result;
  result.reserve(values.size());
  for (const ValueId value : values) result.push_back(value == kNoValue ? nullptr : &facts[value]);
  return result;
}

Status infer_node(const Graph& graph, const Node& node, Facts& facts, size_t fold_bytes, Rounding rounding,
                  const Evaluate& evaluate) {
  if (const Status done = infer_outputs(graph, node, facts, fold_bytes, rounding, evaluate); !done) {
    return within(describe(node), done.error());
  }
  return {};
}

Result<Facts> infer_graph(const Graph& graph, const Signature& signature, Rounding rounding,
                          const Evaluate& evaluate) {
  Facts facts = constant_facts(graph);
  for (size_t index = 0; index < signature.size(); ++index) {
    if (signature[index]) facts[graph.inputs[index].value] = *signature[index];
  }
  const auto decides_shape = [&](ValueId value) {
    return value != kNoValue && graph.values[value].decides_shape;
  };
  size_t shape_bytes_left = kFoldBytesForAShape;
  size_t small_bytes_left = std::clamp(work_limits().free_bytes / 16, size_t{1} << 20, kSmallFoldBytes);
  std::vector<ValueId> large;
  for (const Node& node : graph.nodes) {
    CUELIGHT_TRY(check_stop());
    for (const size_t slot : large.empty() ? std::span<const size_t>() : rule_of(node).shape_inputs) {
      if (slot < node.inputs.size())
        std::erase(large, node.inputs[slot]);  // Its kernel is made from the data.
    }
    const bool is_for_a_shape = std::ranges::any_of(node.outputs, decides_shape);
    const size_t fold_bytes =
        is_for_a_shape ? std::max(shape_bytes_left, kFoldBytesPerShape)
                       : std::clamp(small_bytes_left, kAlwaysFoldedBytes,
                                    node.op == "DequantizeLinear" ? kDequantizedBytes : kFoldBytesPerShape);
    Status inferred = infer_node(graph, node, facts, fold_bytes, rounding, evaluate);
    // Runs compute what does not fit under the memory cap.
    if (!inferred && inferred.error().kind == ErrorKind::kUnavailable && !is_for_a_shape)
      inferred = infer_node(graph, node, facts, 0, rounding, evaluate);
    CUELIGHT_TRY(inferred);
    for (const ValueId output : node.outputs) {
      if (output == kNoValue || !facts[output].data) continue;
      if (const size_t bytes = facts[output].type.byte_size(); bytes <= kFoldBytesPerShape) {
        if (!rule_of(node).is_view) small_bytes_left -= std::min(small_bytes_left, bytes);
        continue;
      }
      if (!is_for_a_shape && !std::ranges::count(large, node.inputs[0])) continue;  // A view of a weight.
      shape_bytes_left -= std::min(shape_bytes_left, facts[output].type.byte_size());
      large.push_back(output);
    }
  }
  // A cached schedule is to hold none of them. Runs compute those that anything else reads.
  for (const ValueId value : large) facts[value].data.reset();
  return facts;
}

std::vector<NodeId> needed_nodes(const Graph& graph, const std::function<bool(ValueId)>& is_known) {
  Table<ValueId, bool> needed(graph.values.size());
  for (const GraphPort& output : graph.outputs) needed[output.value] = true;
  const auto must_compute = [&](ValueId value) {
    return value != kNoValue && needed[value] && !is_known(value);
  };
  std::vector<NodeId> nodes;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const auto id = static_cast<NodeId>(index);
    if (std::ranges::none_of(graph.nodes[id].outputs, must_compute)) continue;
    nodes.push_back(id);
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue) needed[input] = true;
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

}  // namespace cuelight
