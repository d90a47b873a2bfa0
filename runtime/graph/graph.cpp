#include "cuelight/runtime/graph/graph.h"

#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

std::string dim_text(const Dim& dim) {
  if (dim.is_fixed()) return std::to_string(dim.min);
  if (dim.max != Dim::kUnbounded) return fmt::format("{}~{}", dim.min, dim.max);
  return dim.symbol.empty() ? "?" : printable(dim.symbol);
}

std::string tensor_type_text(const Port& port) {
  std::string text(port.dtype ? name_of(*port.dtype) : "?");
  if (port.map_keys) return fmt::format("map({},{})", name_of(*port.map_keys), text);
  if (!port.dims) return text + "[...]";
  text += '[';
  for (const Dim& dim : *port.dims) text += (&dim == port.dims->data() ? "" : ",") + dim_text(dim);
  return text + ']';
}

}  // namespace

bool takes_shape(const Port& input, std::span<const int64_t> shape) {
  const auto allows = [](const Dim& dim, int64_t size) { return dim.min <= size && size <= dim.max; };
  return !input.dims || input.dims->empty() || std::ranges::equal(*input.dims, shape, allows);
}

std::string type_text(const Port& port) {
  const std::string text =
      port.is_sequence ? "sequence(" + tensor_type_text(port) + ")" : tensor_type_text(port);
  return port.is_optional ? "optional(" + text + ")" : text;
}

std::span<const ValueId> Node::own_inputs() const {
  size_t count = inputs.size();
  for (const Body& body : bodies) count -= body.outputs.size();
  return std::span(inputs).first(count);
}

std::span<const ValueId> Node::outputs_of(const Body& body) const {
  size_t first = own_inputs().size();
  for (const Body* earlier = bodies.data(); earlier != &body; ++earlier) first += earlier->outputs.size();
  return std::span(inputs).subspan(first, body.outputs.size());
}

TensorType Value::whole_type() const {
  TensorType type = constant->type();
  if (share) type.shape[share->axis] = share->whole_size;
  return type;
}

std::string describe(const Node& node) {
  return fmt::format("node '{}' ({})", printable(node.name), printable(node.op));
}

}  // namespace cuelight
