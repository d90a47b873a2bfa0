#include "cuelight/runtime/compiler/prepare/interface.h"

#include <unordered_map>

#include "cuelight/runtime/compiler/prepare/option_text.h"
#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/ops/control/bodies.h"
#include "cuelight/runtime/support/nearest_name.h"

namespace cuelight {
namespace {

using option_text::split;
using option_text::trimmed;

Result<Dim> parse_dim(std::string_view text) {
  if (text == "-1") return Dim{};
  std::vector<int64_t> bounds;
  const std::vector<std::string_view> pieces = split(text, '~');
  for (const std::string_view piece : pieces) {
    if (const auto size = option_text::parse_size(piece)) bounds.push_back(*size);
  }
  if (bounds.size() != pieces.size() || bounds.empty() || bounds.size() > 2 ||
      bounds.front() > bounds.back()) {
    return invalid("'{}' is not a size, -1, or a range such as 1~16", text);
  }
  return Dim{bounds.front(), bounds.back()};
}

Status restrict_port(Port& port, std::string_view sizes, bool for_gears) {
  const std::vector<std::string_view> texts = split(sizes, ',');
  std::vector<Dim> dims = port.dims && !port.dims->empty() ? *port.dims : std::vector<Dim>(texts.size());
  const auto misfit = [&] {
    return invalid("[{}] does not fit the model's {}", trimmed(sizes), type_text(port));
  };
  if (dims.size() != texts.size() || dims.size() > kMaxRank) return misfit();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    CUELIGHT_ASSIGN(const Dim wanted, parse_dim(texts[axis]));
    if (for_gears && !wanted.is_fixed() && dims[axis].is_fixed())
      return invalid("gears cannot fill axis {}, which is fixed in the model's {}", axis, type_text(port));
    dims[axis].min = std::max(dims[axis].min, wanted.min);
    dims[axis].max = std::min(dims[axis].max, wanted.max);
    if (dims[axis].min > dims[axis].max) return misfit();
    // Tools that make up inputs give one size to the axes that share a name.
    if (wanted.is_fixed()) dims[axis].symbol.clear();
  }
  port.dims = std::move(dims);
  return {};
}

}  // namespace

std::vector<std::string_view> named_inputs(std::string_view text) {
  std::vector<std::string_view> names = split(text, ';');
  for (std::string_view& name : names) name = trimmed(name.substr(0, name.rfind(':')));
  return names;
}

Status restrict_input_shapes(Graph& graph, std::string_view text, bool for_gears) {
  std::vector<std::string_view> names;
  names.reserve(graph.inputs.size());
  for (const GraphPort& input : graph.inputs) names.push_back(input.port.name);
  NameFinder inputs(names, std::identity());

  for (const std::string_view entry : split(text, ';')) {
    if (entry.empty()) continue;
    const size_t colon = entry.rfind(':');  // Names from TensorFlow have colons of their own.
    if (colon == std::string_view::npos)
      return invalid("input shape '{}' is not of the form NAME:SIZE,...", entry);
    const std::string_view name = trimmed(entry.substr(0, colon));
    const std::optional<size_t> found = inputs.find(name);
    if (!found) {
      return invalid("a shape is given for '{}', which is no input of the model{}", name,
                     did_you_mean(name, names));
    }
    GraphPort& input = graph.inputs[*found];
    if (input.port.has_default) return invalid("input '{}' has a default, so its shape cannot be set", name);
    if (input.port.map_keys) return invalid("input '{}' is a map, so its shape cannot be set", name);
    if (input.port.is_sequence) return invalid("input '{}' is a sequence, so its shape cannot be set", name);
    if (const Status done = restrict_port(input.port, entry.substr(colon + 1), for_gears); !done) {
      return within(fmt::format("the shape given for input '{}'", name), done.error());
    }
  }
  return {};
}

Status select_outputs(Graph& graph, std::span<const std::string> names) {
  if (names.empty()) return {};
  std::vector<std::string_view> tensors;
  tensors.reserve(graph.values.size());
  for (const Value& value : graph.values) tensors.push_back(value.name);

  const Table<ValueId, BodyId> homes = homes_of_values(graph);
  std::unordered_map<std::string_view, ValueId> values;
  for (const ValueId id : graph.values.ids()) {
    ValueId& value = values.try_emplace(graph.values[id].name, id).first->second;
    if (homes[value] != kMainGraph) value = id;
  }
  std::unordered_map<ValueId, const GraphPort*> declared;
  for (const GraphPort& output : graph.outputs) declared.try_emplace(output.value, &output);

  std::vector<GraphPort> outputs;
  for (const std::string& name : names) {
    const auto found = values.find(name);
    if (found == values.end())
      return invalid("the model has no tensor '{}'{}", name, did_you_mean(name, tensors));
    const ValueId value = found->second;
    if (homes[value] != kMainGraph)
      return invalid("tensor '{}' is inside a subgraph, so it cannot be an output; dump it instead", name);
    outputs.push_back(declared.contains(value) ? *declared.at(value) : GraphPort{value, {name}});
  }
  graph.outputs = std::move(outputs);
  return {};
}

}  // namespace cuelight
