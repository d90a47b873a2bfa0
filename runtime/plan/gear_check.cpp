#include "cuelight/runtime/plan/gear_check.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Status check_gear(const Graph& graph, const Gear& gear) {
  if (gear.size() != graph.inputs.size())
    return invalid("it has {} shapes for {} inputs", gear.size(), graph.inputs.size());
  for (size_t input = 0; input < gear.size(); ++input) {
    if (!gear[input]) continue;
    const Port& port = graph.inputs[input].port;
    if (port.has_default || !port.is_tensor() || !port.dtype || !port.dims ||
        !takes_shape(port, *gear[input])) {
      return invalid("{} is outside what input '{}' takes, {}", to_string(*gear[input]), printable(port.name),
                     type_text(port));
    }
    CUELIGHT_TRY(check_limits({*port.dtype, *gear[input]}));
  }
  return {};
}

}  // namespace cuelight
