#include "cuelight/actors/loading/state_binding.h"

#include <set>

#include "cuelight/actors/api/port_finder.h"
#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<StatePorts> ports_of(const Graph& graph, const StateBinding& binding, const Runtime::State& runtime,
                            PortFinder<GraphPort>& inputs, PortFinder<GraphPort>& outputs) {
  if (binding.tensor.state().runtime.get() != &runtime) return invalid("it belongs to another runtime");
  CUELIGHT_ASSIGN(const uint32_t input, inputs.find(binding.input));
  CUELIGHT_ASSIGN(const uint32_t output, outputs.find(binding.output));
  const Port& in = graph.inputs[input].port;
  const Port& out = graph.outputs[output].port;
  if (out.dtype && (out.dtype != in.dtype || out.map_keys != in.map_keys)) {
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
  PortFinder inputs(graph.inputs, "the model has no input '{}'");
  PortFinder outputs(graph.outputs, "the model has no output '{}'");
  for (const StateBinding& binding : bindings) {
    Result<StatePorts> ports = ports_of(graph, binding, runtime, inputs, outputs);
    if (ports && (!tensors.insert(binding.tensor.state().resource).second ||
                  !bound_inputs.insert(ports->input).second || !bound_outputs.insert(ports->output).second)) {
      ports = invalid("it, its input or its output is bound twice");
    }
    if (!ports) return within(fmt::format("state '{}'", printable(binding.tensor.name())), ports.error());
    states.push_back(*ports);
  }
  return states;
}

}  // namespace cuelight
