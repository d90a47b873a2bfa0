#include "cuelight/runtime/compiler/signature.h"

#include <fmt/ranges.h>

#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/tensor/maps.h"
#include "cuelight/runtime/tensor/sequence.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

// Exporters declare one element's shape for a sequence of unlike ones, so only the element type counts.
Status check_sequence(const Port& port, const Tensor& sequence) {
  const Result<std::vector<Tensor>> elements = unpack_sequence(sequence);
  if (!elements) return within(fmt::format("input '{}'", port.name), elements.error());
  if (elements->empty() || elements->front().dtype() == port.dtype) return {};
  return invalid("input '{}' is a sequence of {}, but the model takes {}", port.name,
                 name_of(elements->front().dtype()), type_text(port));
}

Status check_map_feed(const Port& port, const Tensor& packed) {
  const Result<Maps> maps = unpack_maps(packed);
  if (!maps) return within(fmt::format("input '{}'", port.name), maps.error());
  const Port given{
      .dtype = maps->values.dtype(), .is_sequence = maps->is_sequence(), .map_keys = maps->keys.dtype()};
  if (given.dtype == port.dtype && given.is_sequence == port.is_sequence && given.map_keys == port.map_keys)
    return {};
  return invalid("input '{}' is {}, but the model takes {}", port.name, type_text(given), type_text(port));
}

Failure unknown_input(const Graph& graph, std::string_view name) {
  constexpr size_t kMostListed = 16;
  std::vector<std::string_view> names;
  for (const GraphPort& input : graph.inputs) names.push_back(input.port.name);
  const auto shown = std::span(names).first(std::min(names.size(), kMostListed));
  const std::string listed =
      fmt::format("'{}'{}", fmt::join(shown, "', '"), names.size() > kMostListed ? ", ..." : "");
  return invalid("the model has no input '{}' (it has {}){}", name, names.empty() ? "none" : listed,
                 did_you_mean(name, names));
}

template <class T>
void append_bytes(std::string& key, std::span<const T> items) {
  key.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
}

}  // namespace

Status check_feed(const Port& port, const Tensor& tensor) {
  if (const Status limits = check_limits(tensor.type()); !limits) {
    return within(fmt::format("input '{}'", port.name), limits.error());
  }
  if (port.is_optional && tensor.type() == nothing().type()) return {};
  if (port.dtype && tensor.dtype() != port.held_dtype()) {
    return invalid("input '{}' is {}, but the model takes {}", port.name, name_of(tensor.dtype()),
                   type_text(port));
  }
  if (tensor.size() > 0 &&
      (!tensor.data() || reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()))) {
    return invalid("the data of input '{}' is null, or not aligned for {}", port.name,
                   name_of(tensor.dtype()));
  }
  if (port.map_keys) return check_map_feed(port, tensor);
  if (port.is_sequence) return check_sequence(port, tensor);
  if (tensor.dtype() == DType::kString) {
    if (const Status sound = check_strings(tensor); !sound)
      return within(fmt::format("input '{}'", port.name), sound.error());
  }
  if (takes_shape(port, tensor.shape())) return {};
  return invalid("input '{}' has shape {}, but the model takes {}", port.name, to_string(tensor.shape()),
                 type_text(port));
}

Result<Feeds> match_inputs(const Graph& graph, std::span<const NamedTensor> given,
                           std::span<const StatePorts> states) {
  std::vector<bool> state_inputs(states.empty() ? 0 : graph.inputs.size());
  for (const StatePorts& state : states) state_inputs[state.input] = true;
  const auto is_state = [&](size_t port) { return !states.empty() && state_inputs[port]; };
  const auto is_required = [&](size_t port) {
    return !graph.inputs[port].port.has_default && !is_state(port);
  };
  const size_t count = graph.inputs.size();
  Feeds feeds(count);
  NameFinder ports(
      graph.inputs, [](const GraphPort& input) -> auto& { return input.port.name; });
  for (const NamedTensor& input : given) {
    if (input.name.empty()) continue;
    const std::optional<size_t> found = ports.find(input.name);
    if (!found) return unknown_input(graph, input.name);
    const size_t index = *found;
    if (feeds[index]) return invalid("input '{}' is given twice", input.name);
    if (is_state(index)) return invalid("input '{}' comes from a state tensor; write to that", input.name);
    feeds[index] = input.tensor;
  }

  size_t index = 0;
  for (const NamedTensor& input : given) {
    if (!input.name.empty()) continue;
    while (index < count && (feeds[index] || !is_required(index))) ++index;
    if (index == count) {
      size_t required = 0;
      for (size_t port = 0; port < count; ++port) required += is_required(port);
      return invalid("too many inputs: {} are given, and the model requires {}", given.size(), required);
    }
    feeds[index] = input.tensor;
  }

  for (index = 0; index < count; ++index) {
    const Port& port = graph.inputs[index].port;
    if (feeds[index]) {
      CUELIGHT_TRY(check_feed(port, *feeds[index]));
    } else if (is_required(index) && port.is_optional) {
      feeds[index] = nothing();
    } else if (is_required(index)) {
      return invalid("input '{}' is missing; the model takes {} there", port.name, type_text(port));
    }
  }
  return feeds;
}

std::vector<bool> find_shape_inputs(const Graph& graph) {
  std::vector<bool> result;
  result.reserve(graph.inputs.size());
  for (const GraphPort& input : graph.inputs) result.push_back(graph.values[input.value].decides_shape);
  return result;
}

Result<Signature> signature_of(const Feeds& feeds, const std::vector<bool>& shape_inputs) {
  Signature signature(feeds.size());
  for (size_t index = 0; index < feeds.size(); ++index) {
    if (!feeds[index]) continue;
    Fact& fact = signature[index].emplace(Fact{feeds[index]->type()});
    if (shape_inputs[index] || fact.type.size() == 0) {
      CUELIGHT_ASSIGN(fact.data, Tensor::copy_of(fact.type, feeds[index]->bytes()));
    }
  }
  return signature;
}

std::string signature_key(const Feeds& feeds, const std::vector<bool>& shape_inputs) {
  std::string key;
  for (size_t index = 0; index < feeds.size(); ++index) {
    key += static_cast<char>(feeds[index] ? 1 + feeds[index]->shape().size() : 0);
    if (!feeds[index]) continue;
    key += static_cast<char>(feeds[index]->dtype());  // A part's port leaves it open.
    append_bytes<int64_t>(key, feeds[index]->shape());
    if (shape_inputs[index]) append_bytes(key, feeds[index]->bytes());
  }
  return key;
}

std::optional<Feeds> fixed_feeds(const Graph& graph, const std::vector<bool>& shape_inputs,
                                 std::optional<int64_t> assumed, const Gear& gear) {
  Feeds feeds(graph.inputs.size());
  for (size_t index = 0; index < feeds.size(); ++index) {
    const Port& port = graph.inputs[index].port;
    if (port.has_default) continue;
    const bool is_geared = !gear.empty() && gear[index];
    if (shape_inputs[index] || !port.is_tensor() || !(is_geared || port.dims)) return std::nullopt;
    TensorType type{*port.dtype, is_geared ? *gear[index] : Shape()};
    for (const Dim& dim : is_geared ? std::span<const Dim>() : std::span<const Dim>(*port.dims)) {
      if (!dim.is_fixed() && !assumed) return std::nullopt;
      type.shape.push_back(
          std::max(dim.min, std::min(type.shape.empty() ? 1 : assumed.value_or(1), dim.max)));
    }
    if (!check_limits(type)) return std::nullopt;  // No input can match, and a run says so.
    feeds[index] = Tensor(std::move(type), nullptr);
  }
  return feeds;
}

std::vector<Feeds> assumed_feeds(const Graph& graph, std::span<const int64_t> sizes, const Gear& gear) {
  const std::vector<bool> shape_inputs = find_shape_inputs(graph);
  std::vector<Feeds> all;
  for (const int64_t size : sizes) {
    if (auto feeds = fixed_feeds(graph, shape_inputs, size, gear)) all.push_back(std::move(*feeds));
  }
  return all;
}

}  // namespace cuelight
