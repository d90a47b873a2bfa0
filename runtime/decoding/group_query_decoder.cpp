#include "cuelight/runtime/decoding/group_query_decoder.h"

#include <set>

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/ops/microsoft/group_query_attention.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight {
namespace {

using Layer = GroupQueryInput;

ValueId operand_at(const std::vector<ValueId>& operands, size_t index) {
  return index < operands.size() ? operands[index] : kNoValue;
}

bool can_write_in_place(const Node& node) {
  return operand_at(node.inputs, Layer::kScoreBias) == kNoValue &&
         operand_at(node.inputs, Layer::kQueryCounts) == kNoValue &&
         operand_at(node.outputs, AttentionNode::kScores) == kNoValue &&
         node.attributes.integer("sliding_window_cache", 0) != 1;
}

// The caller's thread computes these with no deadline, so none can make more than it is given.
bool is_cheap_for_a_length(const CutConstraints& graph, NodeId id) {
  return graph.is(id, {"Add", "Cast", "Gather", "Identity", "Mul", "ReduceMax", "ReduceSum", "Reshape",
                       "Shape", "Slice", "Squeeze", "Sub", "Unsqueeze"}) &&
         !graph.graph().nodes[id].custom_rule;
}

}  // namespace

std::vector<StatePorts> find_cache_ports(const Graph& graph) {
  std::vector<StatePorts> caches;
  for (const Node& node : graph.nodes) {
    for (size_t side = 0; side < 2 && node.op == Layer::kName && !node.custom_rule; ++side) {
      const auto input = only_port_of(graph.inputs, operand_at(node.inputs, Layer::kPastKey + side));
      const auto output = only_port_of(graph.outputs, operand_at(node.outputs, 1 + side));
      if (input && output) caches.push_back({*input, *output});
    }
  }
  return caches;
}

std::optional<GroupQueryDecoder> GroupQueryDecoder::of(const Plan& plan) {
  const Graph& graph = *plan.graph;
  GroupQueryDecoder decoder;
  decoder.graph_ = plan.graph;
  std::vector<StatePorts> caches = find_cache_ports(graph);
  if (caches.empty()) return std::nullopt;
  for (const NodeId id : graph.nodes.ids()) {
    if (graph.nodes[id].op == Layer::kName) decoder.layers_.push_back(id);
  }
  if (caches.size() != 2 * decoder.layers_.size()) return std::nullopt;

  decoder.last_keys_ = operand_at(graph.nodes[decoder.layers_[0]].inputs, Layer::kLastKeys);
  decoder.total_ = operand_at(graph.nodes[decoder.layers_[0]].inputs, Layer::kTotalLength);
  for (const NodeId id : decoder.layers_) {
    const Node& node = graph.nodes[id];
    if (!can_write_in_place(node) || operand_at(node.inputs, Layer::kLastKeys) != decoder.last_keys_ ||
        operand_at(node.inputs, Layer::kTotalLength) != decoder.total_)
      return std::nullopt;
  }
  for (uint32_t port = 0; port < graph.inputs.size(); ++port)
    decoder.ports_.emplace(graph.inputs[port].value, port);
  const CutConstraints view(graph);
  const auto is_shared = [&](const StatePorts& cache) {
    return view.readers(graph.inputs[cache.input].value).size() != 1;
  };
  if (std::ranges::any_of(caches, is_shared) || !decoder.find_length_nodes(view)) return std::nullopt;
  std::optional<InPlacePlan> made = decoder.rewrite(plan, std::move(caches));
  if (!made) return std::nullopt;
  decoder.in_place_ = std::move(*made);
  return decoder;
}

bool GroupQueryDecoder::find_length_nodes(const CutConstraints& view) {
  if (last_keys_ == kNoValue || total_ == kNoValue) return false;
  std::set<NodeId> nodes;
  for (std::vector<ValueId> open = {last_keys_, total_}; !open.empty();) {
    const ValueId value = open.back();
    open.pop_back();
    if (value == kNoValue || graph_->values[value].constant) continue;
    const NodeId id = view.producer(value);
    if (id == kNoNode || !nodes.insert(id).second) continue;
    if (!is_cheap_for_a_length(view, id)) return false;
    open.insert(open.end(), graph_->nodes[id].inputs.begin(), graph_->nodes[id].inputs.end());
  }
  length_nodes_.assign(nodes.begin(), nodes.end());
  return true;
}

std::optional<InPlacePlan> GroupQueryDecoder::rewrite(const Plan& whole,
                                                      std::vector<StatePorts> caches) const {
  Graph graph = *graph_;
  const ValueId last_keys = graph.values.add({graph_->values[last_keys_].name});
  const ValueId lengths = graph.values.add({graph_->values[total_].name});
  for (const NodeId id : layers_) {
    Node& node = graph.nodes[id];
    node.inputs.resize(Layer::kLengths + 1, kNoValue);
    node.inputs[Layer::kLastKeys] = last_keys;
    node.inputs[Layer::kTotalLength] = kNoValue;
    node.inputs[Layer::kLengths] = lengths;
    node.outputs.resize(1);
  }
  // A part of a split model passes both on.
  const ValueId total = graph.values.add({graph_->values[total_].name});
  for (GraphPort& output : graph.outputs) {
    if (output.value == last_keys_ || output.value == total_)
      output.value = output.value == total_ ? total : last_keys;
  }
  return make_in_place_plan(whole, std::move(graph), std::move(caches),
                            std::array{total, last_keys, lengths});
}

std::optional<RunLengths> GroupQueryDecoder::lengths_for(const Feeds& feeds, const Evaluate& evaluate) const {
  std::unordered_map<ValueId, Tensor> computed;
  const auto tensor_of = [&](ValueId value) -> std::optional<Tensor> {
    if (value == kNoValue) return std::nullopt;
    if (const auto found = computed.find(value); found != computed.end()) return found->second;
    const auto port = ports_.find(value);
    return port != ports_.end() && feeds[port->second] ? feeds[port->second] : graph_->values[value].constant;
  };
  constexpr int64_t kMostElements = int64_t{1} << 22;  // A few milliseconds.
  for (const NodeId id : length_nodes_) {
    const Node& node = graph_->nodes[id];
    std::vector<std::optional<Tensor>> inputs;
    int64_t bound = 1;
    for (const ValueId input : node.inputs) {
      const std::optional<Tensor>& tensor = inputs.emplace_back(tensor_of(input));
      if (!tensor || !reads_data(node)) continue;
      if (!tensor->is_on_host() || is_half(rounded(tensor->dtype())) ||
          tensor->size() > kMostElements / bound)
        return std::nullopt;
      bound *= std::max<int64_t>(tensor->size(), 1);
    }
    Result<std::vector<Tensor>> outputs = evaluate_node(node, inputs, Rounding::kEachNode, evaluate);
    if (!outputs) return std::nullopt;
    computed.emplace(node.outputs[0], std::move(outputs->front()));
  }
  std::optional<Tensor> last_keys = tensor_of(last_keys_);
  const std::optional<Tensor> total = tensor_of(total_);
  if (!last_keys || !total || !last_keys->is_on_host() || last_keys->dtype() != DType::kInt32 ||
      total->dtype() != DType::kInt32 || total->size() != 1)
    return std::nullopt;
  return RunLengths{std::move(*last_keys), total->values<int32_t>()[0], {*total}};
}

std::optional<int64_t> GroupQueryDecoder::new_rows_in(const Program& program) const {
  const auto rows_of = [&](NodeId id) {
    return program.facts[graph_->nodes[id].inputs[Layer::kQuery]].type.shape[1];
  };
  const int64_t rows = rows_of(layers_[0]);
  if (!std::ranges::all_of(layers_, [&](NodeId id) { return rows_of(id) == rows; })) return std::nullopt;
  return rows;
}

}  // namespace cuelight
