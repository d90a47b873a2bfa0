#include "cuelight/actors/state_binding.h"

#include <set>

#include "cuelight/runtime/graph/nearest_name.h"
#include "cuelight/runtime/graph/printable.h"

namespace cuelight {
namespace {

Result<uint32_t> find_port(const std::vector<GraphPort>& ports, std::string_view role,
                           const std::string& name) {
  std::vector<std::string_view> names;
  for (const GraphPort& port : ports) {
    if (port.port.name == name) return names.size();
    names.push_back(port.port.name);
  }
  return invalid("the model has no {} '{}'{}", role, printable(name), did_you_mean(name, names));
}

Result<StatePorts> ports_of(const Graph& graph, const StateBinding& binding, const Runtime::State& runtime) {
  if (binding.tensor.state().runtime.get() != &runtime) return invalid("it belongs to another runtime");
  CUELIGHT_ASSIGN(const uint32_t input, find_port(graph.inputs, "input", binding.input));
  CUELIGHT_ASSIGN(const uint32_t output, find_port(graph.outputs, "output", binding.output));
  const Port& in = graph.inputs[input].port;
  const Port& out = graph.outputs[output].port;
  if (out.dtype && out.dtype != in.dtype) {
    return invalid("output '{}' is {}, and cannot feed input '{}' of {}", printable(out.name), type_text(out),
                   printable(in.name), type_text(in));
  }
  CUELIGHT_TRY(check_feed(in, binding.tensor.state().initial));
  return StatePorts{input, output};
}

}  // namespace

Result<std::vector<StatePorts>> find_state_ports(const Graph& graph, std::span<const StateBinding> bindings,
                                                 const Runtime::State& runtime) {
  std::vector<StatePorts> states;
  std::set<uint64_t> tensors;
  for (const StateBinding& binding : bindings) {
    Result<StatePorts> ports = ports_of(graph, binding, runtime);
    if (ports && (!tensors.insert(binding.tensor.state().line).second ||
                  std::ranges::count(states, ports->input, &StatePorts::input) ||
                  std::ranges::count(states, ports->output, &StatePorts::output))) {
      ports = invalid("it, its input or its output is bound twice");
    }
    if (!ports) return within(fmt::format("state '{}'", printable(binding.tensor.name())), ports.error());
    states.push_back(*ports);
  }
  return states;
}

}  // namespace cuelight
