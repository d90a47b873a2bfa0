#include "cuelight/actors/queues/wiring.h"

#include <set>

#include "cuelight/actors/api/port_finder.h"
#include "cuelight/actors/queues/queue_state.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Result<size_t> port_for_queue(std::string_view role, const std::vector<Port>& ports, const std::string& name,
                              size_t place) {
  if (!name.empty()) {
    const std::string missing = fmt::format("a queue is given for '{{}}', which is no {}", role);
    return PortFinder(ports, missing).find(name);
  }
  if (place < ports.size()) return place;
  return invalid("{} queue {} has no name, and there is no {} at that place", role, place, role);
}

}  // namespace

Result<QueueWiring> wire_queues(const ModelInfo& model, const std::vector<QueuePort>& inputs,
                                const std::vector<QueuePort>& outputs) {
  QueueWiring wiring;
  std::set<const Queue::State*> queues;
  std::vector<bool> is_fed(model.inputs.size());
  for (const auto& [name, queue] : inputs) {
    CUELIGHT_ASSIGN(const size_t port, port_for_queue("input", model.inputs, name, wiring.inputs.size()));
    CUELIGHT_TRY(queue.state().check_poppable());
    if (is_fed[port])
      return invalid("two queues are given for input '{}'", printable(model.inputs[port].name));
    is_fed[port] = true;
    queues.insert(&queue.state());
    wiring.inputs.push_back({model.inputs[port].name, queue});
  }
  for (size_t port = 0; port < is_fed.size(); ++port) {
    if (!is_fed[port] && model.inputs[port].is_required())
      return invalid("input '{}' has no queue", printable(model.inputs[port].name));
  }
  if (inputs.empty()) return invalid("it needs an input queue, as nothing else starts a run");
  for (const auto& [name, queue] : outputs) {
    CUELIGHT_ASSIGN(const size_t port, port_for_queue("output", model.outputs, name, wiring.outputs.size()));
    CUELIGHT_TRY(queue.state().check_pushable());
    queues.insert(&queue.state());
    wiring.outputs.push_back({port, queue});
  }
  if (queues.size() < inputs.size() + outputs.size())
    return invalid("a queue is given twice; give each its own, and feed an output back with a state tensor");
  return wiring;
}

}  // namespace cuelight
