#include "cuelight/runtime/stages/assign.h"

#include <set>

#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/stages/string_values.h"

namespace cuelight {
namespace {

// An input of at most this size is taken for sizes or bounds, of which few values recur. Each value gets a
// schedule of its own, which saves a stage.
constexpr int64_t kMostElementsOfASize = 64;

bool looks_like_sizes(const Port& port, const Value& value) {
  if (!port.is_tensor()) return false;
  if (value.constant) return value.constant->size() <= kMostElementsOfASize;
  if (!port.dims) return false;
  int64_t elements = 1;
  for (const Dim& dim : *port.dims)
    elements = std::min(elements * std::min(dim.max, kMostElementsOfASize + 1), kMostElementsOfASize + 1);
  return elements <= kMostElementsOfASize;
}

// A larger weight is no list of sizes, and broadcasting it against itself could be too much for folding.
constexpr int64_t kMostElementsOfAWeightAhead = 256;

// Whether, read as sizes, it describes a tensor of more elements than that.
bool holds_large_sizes(const Tensor& weight) {
  if (!is_element_type(weight.dtype()) || weight.dtype() == DType::kString) return false;
  double elements = 1;
  for (int64_t index = 0; index < weight.size(); ++index) elements *= std::max(weight.as_double(index), 1.0);
  return elements > kMostElementsOfAWeightAhead;
}

// Whether its output may be far larger than its inputs.
bool is_sized_by_data(const Node& node, const OpRule& rule) {
  static const std::set<std::string_view> kNoLarger = {"CumProd", "CumSum", "Slice", "Split", "TopK"};
  return !rule.shape_inputs.empty() && !rule.is_view && !node.op.starts_with("Reduce") &&
         !kNoLarger.contains(node.op);
}

class StageNumbering {
 public:
  explicit StageNumbering(Graph& graph)
      : graph_(graph),
        owners_(owners_of_bodies(graph)),
        homes_(homes_of_values(graph)),
        strings_(graph),
        origins_(graph.values.size()) {
    for (const ValueId value : graph.values.ids()) {
      const std::optional<Tensor>& weight = graph.values[value].constant;
      const bool is_small = weight && (weight->size() <= kMostElementsOfAWeightAhead);
      origins_[value] = {.is_ahead = is_small,
                         .is_unbounded = is_small && holds_large_sizes(*weight),
                         .may_be_no_tensor = homes_[value] != kMainGraph,
                         .is_weight = weight.has_value()};
    }
    for (const auto& [value, port, is_internal] : graph.inputs)
      origins_[value] = {.is_ahead = looks_like_sizes(port, graph.values[value]),
                         .is_unbounded = true,
                         .may_be_no_tensor = !port.is_tensor()};
  }

  void number(NodeId id) {
    Node& node = graph_.nodes[id];
    const OpRule& rule = rule_of(node);
    const bool is_interpreted =
        rule.is_interpreted || (node.op == "Identity" && origins_[node.inputs[0]].may_be_no_tensor);
    const bool on_device = !is_interpreted && !rule.on_host && !strings_.are_used_by(node);
    // Products, feature maps and ranges may be too much for folding, which has one core.
    bool is_ahead = on_device && !rule.is_random && !rule.custom && !rule.multiply_adds &&
                    rule.layout != LayoutUse::kChannelsLast && node.op != "Range";
    bool is_unbounded = false;
    bool has_computed_bounds = false;
    for (const Body& body : node.bodies) {
      for (const ValueId output : node.outputs_of(body)) note_read(output, body.id);
    }
    uint32_t stage = 0;
    const std::span<const ValueId> inputs = node.own_inputs();
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (inputs[slot] == kNoValue) continue;
      const Origin& origin = origins_[inputs[slot]];
      const bool gives_sizes = std::ranges::count(rule.shape_inputs, slot) > 0;
      const bool needs_data = on_device && gives_sizes && !origin.is_ahead && !origin.is_weight;
      has_computed_bounds |= needs_data;
      is_ahead &= origin.is_ahead && !(gives_sizes && origin.is_unbounded && is_sized_by_data(node, rule));
      is_unbounded |= rule.from_types ? !origin.is_ahead && !origin.is_weight : origin.is_unbounded;
      note_read(inputs[slot], node.within);
      if (homes_[inputs[slot]] == node.within)
        stage = std::max(stage, origin.stage + (needs_data || origin.ends_stage));
    }
    if (const auto captured = captures_.find(id); captured != captures_.end())
      stage = std::max(stage, captured->second);
    node.stage = stage + (stage % 2 != on_device);

    // In a loop these get new bounds each time and mostly give the same shape, so their readers keep one
    // schedule.
    const bool ends_stage = has_computed_bounds && (node.op == "Slice" || node.op == "Range");
    for (const ValueId output : node.outputs) {
      if (output != kNoValue)
        origins_[output] = {node.stage, ends_stage, is_ahead || rule.from_types != nullptr, is_unbounded,
                            is_interpreted};
    }
  }

  // After those of all later nodes.
  void mark_what_decides_shapes(const Node& node) {
    if (!is_on_device(node)) return;
    const OpRule& rule = rule_of(node);
    const bool is_folded = !rule.from_types && std::ranges::any_of(node.outputs, [&](ValueId output) {
      return output != kNoValue && origins_[output].is_ahead && graph_.values[output].decides_shape;
    });
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot] != kNoValue && (is_folded || std::ranges::count(rule.shape_inputs, slot)))
        graph_.values[node.inputs[slot]].decides_shape = true;
    }
  }

 private:
  struct Origin {
    uint32_t stage = 0;
    bool ends_stage = false;
    // It is small, and follows from weights, shapes and small inputs, so scheduling can compute it.
    bool is_ahead = false;
    bool is_unbounded = false;  // Its numbers, read as sizes, may describe a large tensor.
    bool may_be_no_tensor = false;
    bool is_weight = false;  // Not an input's default, which a run may override.
  };

  // A node with bodies has to wait for all that they read from the graph that it is in.
  void note_read(ValueId value, BodyId from) {
    NodeId owner = kNoNode;
    for (BodyId body = from; body != homes_[value]; body = graph_.nodes[owner].within)
      owner = owners_.at(body);
    if (owner != kNoNode) captures_[owner] = std::max(captures_[owner], origins_[value].stage);
  }

  Graph& graph_;
  BodyOwners owners_;
  Table<ValueId, BodyId> homes_;
  StringValues strings_;
  Table<ValueId, Origin> origins_;
  std::unordered_map<NodeId, uint32_t> captures_;
};

}  // namespace

void assign_stages(Graph& graph) {
  for (Value& value : graph.values) value.decides_shape = false;
  StageNumbering numbering(graph);
  for (const NodeId id : graph.nodes.ids()) numbering.number(id);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node)
    numbering.mark_what_decides_shapes(*node);
}

bool has_stages(const Graph& graph) {
  // Even where no node reads them, only the interpreter can pass them on.
  const auto has_strings = [&](const GraphPort& port) {
    const std::optional<Tensor>& constant = graph.values[port.value].constant;
    return has_strings_or_maps(port.port) || (constant && constant->dtype() == DType::kString);
  };
  if (std::ranges::any_of(graph.inputs, has_strings) || std::ranges::any_of(graph.outputs, has_strings))
    return true;
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return !is_on_device(node) || node.stage != graph.nodes.front().stage;
  });
}

}  // namespace cuelight
