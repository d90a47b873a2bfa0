#include "cuelight/runtime/stages/decoder.h"

#include <set>

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/ops/microsoft/group_query_attention.h"

namespace cuelight {
namespace {

using Layer = GroupQueryInput;

ValueId operand_at(const std::vector<ValueId>& operands, size_t index) {
  return index < operands.size() ? operands[index] : kNoValue;
}

std::optional<uint32_t> only_port_of(const std::vector<GraphPort>& ports, ValueId value) {
  if (std::ranges::count(ports, value, &GraphPort::value) != 1) return std::nullopt;
  return std::ranges::find(ports, value, &GraphPort::value) - ports.begin();
}

bool can_write_in_place(const Node& node) {
  constexpr size_t kScores = 3;
  return operand_at(node.inputs, Layer::kScoreBias) == kNoValue &&
         operand_at(node.inputs, Layer::kQueryCounts) == kNoValue &&
         operand_at(node.outputs, kScores) == kNoValue &&
         node.attributes.integer("sliding_window_cache", 0) != 1;
}

// The caller's thread computes these with no deadline, so none can make more than it is given.
bool is_cheap_for_a_length(const CutConstraints& graph, NodeId id) {
  return graph.is(id, {"Add", "Cast", "Gather", "Identity", "ReduceMax", "ReduceSum", "Reshape", "Shape",
                       "Slice", "Squeeze", "Sub", "Unsqueeze"}) &&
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

std::optional<Decoder> Decoder::of(const Plan& plan) {
  const Graph& graph = *plan.graph;
  Decoder decoder;
  decoder.graph_ = plan.graph;
  decoder.caches_ = find_cache_ports(graph);
  if (decoder.caches_.empty() || !plan.options.gears.empty()) return std::nullopt;
  for (const NodeId id : graph.nodes.ids()) {
    if (graph.nodes[id].op == Layer::kName) decoder.layers_.push_back(id);
  }
  if (decoder.caches_.size() != 2 * decoder.layers_.size()) return std::nullopt;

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
  if (!decoder.find_length_nodes() || !decoder.make_plan(plan)) return std::nullopt;
  return decoder;
}

bool Decoder::find_length_nodes() {
  if (last_keys_ == kNoValue || total_ == kNoValue) return false;
  const CutConstraints view(*graph_);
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
  return std::ranges::all_of(caches_, [&](const StatePorts& cache) {
    const GraphPort& past = graph_->inputs[cache.input];
    return !past.port.has_default && view.readers(past.value).size() == 1;
  });
}

bool Decoder::make_plan(const Plan& whole) {
  Graph graph = *graph_;
  const ValueId last_keys = graph.values.add({graph_->values[last_keys_].name});
  const ValueId lengths = graph.values.add({graph_->values[total_].name});
  Table<ValueId, bool> is_cache(graph.values.size());
  std::vector<GraphPort> caches;
  for (const StatePorts& cache : caches_) {
    is_cache[caches.emplace_back(graph.inputs[cache.input]).value] = true;
    is_cache[graph.outputs[cache.output].value] = true;
  }
  for (const NodeId id : layers_) {
    Node& node = graph.nodes[id];
    node.inputs.resize(Layer::kLengths + 1, kNoValue);
    node.inputs[Layer::kLastKeys] = last_keys;
    node.inputs[Layer::kTotalLength] = kNoValue;
    node.inputs[Layer::kLengths] = lengths;
    node.outputs.resize(1);
  }
  graph.outputs.clear();
  Table<ValueId, bool> is_read(graph.values.size());
  for (uint32_t port = 0; port < graph_->outputs.size(); ++port) {
    if (is_cache[graph_->outputs[port].value]) continue;
    output_ports_.push_back(port);
    is_read[graph.outputs.emplace_back(graph_->outputs[port]).value] = true;
  }

  Table<NodeId, Node> nodes;
  size_t layers = 0;
  for (const NodeId id :
       needed_nodes(graph, [&](ValueId value) { return graph.values[value].constant.has_value(); })) {
    const Node& node = nodes[nodes.add(std::move(graph.nodes[id]))];
    layers += node.op == Layer::kName;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == kNoValue) continue;
      const bool is_past =
          node.op == Layer::kName && (index == Layer::kPastKey || index == Layer::kPastValue);
      if (is_cache[node.inputs[index]] && !is_past) return false;
      is_read[node.inputs[index]] = true;
    }
  }
  if (layers != layers_.size()) return false;
  graph.nodes = std::move(nodes);

  graph.inputs.clear();
  for (uint32_t port = 0; port < graph_->inputs.size(); ++port) {
    const GraphPort& input = graph_->inputs[port];
    if (!is_read[input.value] || is_cache[input.value]) continue;
    input_ports_.push_back(port);
    graph.inputs.push_back(input);
  }
  graph.inputs.insert(graph.inputs.end(), caches.begin(), caches.end());
  for (const ValueId value : {last_keys, lengths})
    graph.inputs.push_back({value, {graph.values[value].name}});

  plan_ = {.options = {whole.options.fuse, whole.options.round_each_node, whole.options.schedule,
                       whole.options.precision},
           .weight_files = whole.weight_files};
  drop_unmatched_patterns(graph, plan_.options.schedule);
  plan_.graph = std::make_shared<Graph>(std::move(graph));
  return true;
}

std::optional<Decoder::Lengths> Decoder::lengths_for(const Feeds& feeds, const Evaluate& evaluate) const {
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
  return Lengths{std::move(*last_keys), total->values<int32_t>()[0]};
}

std::optional<int64_t> Decoder::new_rows_in(const Program& program) const {
  const auto rows_of = [&](NodeId id) {
    return program.facts[graph_->nodes[id].inputs[Layer::kQuery]].type.shape[1];
  };
  const int64_t rows = rows_of(layers_[0]);
  if (!std::ranges::all_of(layers_, [&](NodeId id) { return rows_of(id) == rows; })) return std::nullopt;
  return rows;
}

}  // namespace cuelight
