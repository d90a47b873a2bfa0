#include "cuelight/runtime/stages/string_values.h"

#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/stages/string_nodes.h"

namespace cuelight {
namespace {

// Which values take their element type from which. Loops make cycles of that.
class ElementTypeFlow {
 public:
  explicit ElementTypeFlow(const Graph& graph) : followers_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      if (node.bodies.empty()) {
        add_plain(node);
      } else if (node.op == "If") {
        for (const Body& body : node.bodies) link_each(node.outputs_of(body), node.outputs);
      } else {
        add_repeated(node, node.bodies[0]);
      }
    }
  }

  const std::vector<ValueId>& followers(ValueId value) const { return followers_[value]; }

 private:
  void link(ValueId from, ValueId to) {
    if (from != kNoValue && to != kNoValue) followers_[from].push_back(to);
  }
  void link_each(std::span<const ValueId> from, std::span<const ValueId> to) {
    for (size_t index = 0; index < std::min(from.size(), to.size()); ++index) link(from[index], to[index]);
  }

  void add_plain(const Node& node) {
    if (node.op == "CastLike") return link(node.inputs[1], node.outputs[0]);
    const bool holds_its_inputs =
        rule_of(node).is_interpreted && node.op != "SequenceLength" && node.op != "OptionalHasElement";
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (!holds_its_inputs && !passes_strings_on(node, output)) continue;
      for (const ValueId input : node.inputs) link(input, node.outputs[output]);
    }
  }

  void add_repeated(const Node& node, const Body& body) {
    const bool is_loop = node.op == "Loop";
    // Without a Loop's trip count and condition, a batch's lengths, and the body's count of iterations.
    const auto given = node.own_inputs().subspan(is_loop ? 2 : is_batched_scan(node) ? 1 : 0);
    const auto taken = std::span(body.inputs).subspan(is_loop ? 2 : 1);
    const auto results = node.outputs_of(body).subspan(is_loop ? 1 : 0);
    const size_t carried =
        node.op == "SequenceMap" ? 0 : given.size() - node.attributes.integer("num_scan_inputs", 0);
    link_each(given, taken);
    link_each(results, node.outputs);
    link_each(results.first(carried), taken);
    link_each(given.first(carried), node.outputs);
  }

  Table<ValueId, std::vector<ValueId>> followers_;
};

bool makes_strings(const Node& node, size_t output) {
  if (const OpRule& rule = rule_of(node); rule.gives_strings) return rule.gives_strings(node, output);
  return is_cast_to_strings(node) || (node.op == "SequenceEmpty" && node.attributes.integer("dtype", 0) ==
                                                                        static_cast<int64_t>(DType::kString));
}

// Whether its input shows that an encoder which can give either kind gives numbers. Their readers then stay
// on the device.
bool encodes_as_numbers(const Graph& graph, const Node& node, const StringValues& strings) {
  if (node.op == "ai.onnx.ml.CategoryMapper" || (node.op == "ai.onnx.ml.LabelEncoder" && node.opset == 1))
    return strings.contains(node.inputs[0]);
  if (node.op != "ai.onnx.ml.DictVectorizer") return false;
  const auto input = std::ranges::find(graph.inputs, node.inputs[0], &GraphPort::value);
  return input != graph.inputs.end() && input->port.dtype && input->port.dtype != DType::kString;
}

std::vector<ValueId> given_strings(const Graph& graph) {
  std::vector<ValueId> sources;
  for (const GraphPort& input : graph.inputs) {
    if (has_strings_or_maps(input.port)) sources.push_back(input.value);
  }
  for (const ValueId value : graph.values.ids()) {
    const std::optional<Tensor>& constant = graph.values[value].constant;
    if (constant && constant->dtype() == DType::kString) sources.push_back(value);
  }
  return sources;
}

}  // namespace

bool has_strings_or_maps(const Port& port) { return port.dtype == DType::kString || port.map_keys; }

StringValues::StringValues(const Graph& graph) : is_member_(graph.values.size()) {
  std::optional<ElementTypeFlow> flow;  // Most models need none.
  const auto spread_from = [&](ValueId source) {
    if (!flow) flow.emplace(graph);
    for (std::vector<ValueId> pending = {source}; !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (is_member_[value]) continue;
      is_member_[value] = true;
      pending.insert(pending.end(), flow->followers(value).begin(), flow->followers(value).end());
    }
  };
  for (const ValueId source : given_strings(graph)) spread_from(source);
  for (const Node& node : graph.nodes) {
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (node.outputs[output] != kNoValue && makes_strings(node, output) &&
          !encodes_as_numbers(graph, node, *this))
        spread_from(node.outputs[output]);
    }
  }
}

bool StringValues::are_used_by(const Node& node) const {
  const auto is_member = [this](ValueId value) { return contains(value); };
  return std::ranges::any_of(node.inputs, is_member) || std::ranges::any_of(node.outputs, is_member);
}

}  // namespace cuelight
