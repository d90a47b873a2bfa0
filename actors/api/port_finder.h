#pragma once

#include "cuelight/runtime/graph/graph.h"
#include "cuelight/runtime/graph/name_finder.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

// Finds a model's inputs or outputs by name. `Item` is Port or GraphPort.
template <class Item>
class PortFinder {
 public:
  // `missing` is the error for an unknown name, with "{}" in its place. The nearest name is suggested after
  // it.
  PortFinder(const std::vector<Item>& ports, std::string_view missing)
      : ports_(ports), missing_(missing), finder_(ports, PortName()) {}

  Result<size_t> find(std::string_view name) {
    if (const std::optional<size_t> found = finder_.find(name)) return *found;
    std::vector<std::string_view> names;
    std::ranges::transform(ports_, std::back_inserter(names), PortName());
    return invalid("{}{}", fmt::format(fmt::runtime(missing_), printable(name)), did_you_mean(name, names));
  }

 private:
  struct PortName {
    std::string_view operator()(const Port& port) const { return port.name; }
    std::string_view operator()(const GraphPort& port) const { return port.port.name; }
  };

  const std::vector<Item>& ports_;
  std::string_view missing_;
  NameFinder<std::vector<Item>, PortName> finder_;
};

}  // namespace cuelight
