#include "cuelight/runtime/compiler/prepare/last_rows.h"

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// The input of which each row gives one row of the node's result, if the others are the same for all rows.
std::optional<size_t> input_by_rows(const CutConstraints& view, NodeId id) {
  const bool is_by_element = view.is(id, {"Add", "Cast", "Div", "Identity", "Mul", "Tanh"});
  if (!is_by_element && !view.is(id, {"MatMul", "com.microsoft.MatMulBnb4", "com.microsoft.MatMulNBits"}))
    return std::nullopt;
  const Node& node = view.graph().nodes[id];
  std::optional<size_t> found;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId input = node.inputs[index];
    if (input == kNoValue) continue;
    if (!view.is_weight(input)) {
      if (found || (index > 0 && !is_by_element)) return std::nullopt;
      found = index;
      continue;
    }
    const int64_t rank = view.graph().values[input].constant->type().rank();
    if (is_by_element ? rank > 1 : node.op == "MatMul" && rank != 2) return std::nullopt;
  }
  return found;
}

Result<ValueId> add_last_row(Graph& graph, ValueId value) {
  std::string name = graph.values[value].name + "/last_row";
  while (std::ranges::count(graph.values, name, &Value::name) +
             std::ranges::count(graph.nodes, name, &Node::name) >
         0)
    name += "_";
  Node slice{.name = name,
             .op = "Slice",
             .opset = kNewestOpset,
             .inputs = {value},
             .outputs = {graph.values.add({name})}};
  for (const auto& [role, number] :
       {std::pair<std::string_view, int64_t>{"start", -1}, {"end", INT64_MAX}, {"axis", -2}}) {
    CUELIGHT_ASSIGN(Tensor bound, Tensor::of<int64_t>({1}, {number}));
    slice.inputs.push_back(graph.values.add({fmt::format("{}/{}", name, role), std::move(bound)}));
  }
  return graph.nodes[graph.nodes.add(std::move(slice))].outputs[0];
}

Status keep_last_row(Graph& graph, GraphPort& output) {
  Port& port = output.port;
  const bool has_rank = port.dims && !port.dims->empty();
  if (port.is_sequence || port.is_optional || port.map_keys || (has_rank && port.dims->size() < 2))
    return invalid("output '{}' is {}, which has no rows", printable(port.name), type_text(port));
  if (has_rank) port.dims->end()[-2] = Dim{1, 1};

  const CutConstraints view(graph);
  NodeId reader = kNoNode;
  size_t place = 0;
  for (ValueId value = output.value; view.readers(value).size() == 1;) {
    const auto is_measured = [&](const Node& node) { return !reads_data(node) && node.inputs[0] == value; };
    const std::optional<size_t> input = input_by_rows(view, view.producer(value));
    if (!input || std::ranges::any_of(graph.nodes, is_measured)) break;
    reader = view.producer(value);
    place = *input;
    value = graph.nodes[reader].inputs[place];
  }
  CUELIGHT_ASSIGN(const ValueId row,
                  add_last_row(graph, reader == kNoNode ? output.value : graph.nodes[reader].inputs[place]));
  (reader == kNoNode ? output.value : graph.nodes[reader].inputs[place]) = row;
  return sort_nodes(graph);
}

}  // namespace

Status keep_last_rows(Graph& graph, std::span<const std::string> outputs) {
  if (outputs.empty()) return {};
  std::vector<std::string_view> names;
  for (const GraphPort& output : graph.outputs) names.push_back(output.port.name);
  for (const std::string& name : outputs) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      return invalid("the last row of '{}' is asked for, which is no output of the model{}", printable(name),
                     did_you_mean(name, names));
    CUELIGHT_TRY(keep_last_row(graph, graph.outputs[found - names.begin()]));
  }
  assign_stages(graph);
  return {};
}

}  // namespace cuelight
