#include "cuelight/actors/loading/state_binding.h"

#include <set>

#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

class PortFinder {
 public:
  PortFinder(const std::vector<GraphPort>& ports, std::string_view role)
      : ports_(ports), role_(role), finder_(ports, name_of_port) {}

  Result<uint32_t> find(const std::string& name) {
    if (const std::optional<size_t> found = finder_.find(name)) return *found;
    std::vector<std::string_view> names;
    std::ranges::transform(ports_, std::back_inserter(names), name_of_port);
    return invalid("the model has no {} '{}'{}", role_, printable(name), did_you_mean(name, names));
  }

 private:
  static std::string_view name_of_port(const GraphPort& port) { return port.port.name; }

  const std::vector<GraphPort>& ports_;
  std::string_view role_;
  NameFinder<std::vector<GraphPort>, decltype(&name_of_port)> finder_;
};

Result<StatePorts> ports_of(const Graph& graph, const StateBinding& binding, const Runtime::State& runtime,
                            PortFinder& inputs, PortFinder& outputs) {
  if (binding.tensor.state().runtime.get() != &runtime) return invalid("it belongs to another runtime");
  CUELIGHT_ASSIGN(const uint32_t input, inputs.find(binding.input));
  CUELIGHT_ASSIGN(const uint32_t output, outputs.find(binding.output));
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
  std::set<uint32_t> bound_inputs;
  std::set<uint32_t> bound_outputs;
  PortFinder inputs(graph.inputs, "input");
  PortFinder outputs(graph.outputs, "output");
  for (const StateBinding& binding : bindings) {
    Result<StatePorts> ports = ports_of(graph, binding, runtime, inputs, outputs);
    if (ports && (!tensors.insert(binding.tensor.state().line).second ||
                  !bound_inputs.insert(ports->input).second || !bound_outputs.insert(ports->output).second)) {
      ports = invalid("it, its input or its output is bound twice");
    }
    if (!ports) return within(fmt::format("state '{}'", printable(binding.tensor.name())), ports.error());
    states.push_back(*ports);
  }
  return states;
}

}  // namespace cuelight
