#include "cuelight/runtime/compiler/prepare/gears.h"

#include <fmt/format.h>

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

std::string gear_text(const Graph& graph, const Gear& gear) {
  std::vector<std::string> shapes;
  for (size_t port = 0; port < gear.size(); ++port) {
    if (gear[port]) shapes.push_back(printable(graph.inputs[port].port.name) + to_string(*gear[port]));
  }
  return fmt::format("{}", fmt::join(shapes, " "));
}

std::string gears_text(const Graph& graph, std::span<const Gear> gears) {
  std::vector<std::string> listed;
  listed.reserve(gears.size());
  for (const Gear& gear : gears) listed.push_back(gear_text(graph, gear));
  return fmt::format("{}", fmt::join(listed, "; "));
}

Gear largest_gear(const Plan& plan) {
  if (plan.options.gears.empty()) return {};
  return std::ranges::max(plan.options.gears, {}, [](const Gear& gear) {
    int64_t elements = 0;
    for (const std::optional<Shape>& shape : gear) elements += shape ? element_count(*shape) : 0;
    return elements;
  });
}

Result<std::optional<size_t>> pick_gear(const Plan& plan, const Feeds& feeds) {
  const std::vector<Gear>& gears = plan.options.gears;
  if (gears.empty()) return std::nullopt;
  const auto fits = [](const std::optional<Shape>& shape, const std::optional<Tensor>& feed) {
    return !shape || !feed || *shape == feed->shape();
  };
  for (size_t gear = 0; gear < gears.size(); ++gear) {
    if (std::ranges::equal(gears[gear], feeds, fits)) return gear;
  }
  Gear given(feeds.size());
  for (size_t port = 0; port < feeds.size(); ++port) {
    if (feeds[port]) given[port] = feeds[port]->shape();
  }
  return invalid("the shapes {} match no gear; the gears are {}", gear_text(*plan.graph, given),
                 gears_text(*plan.graph, gears));
}

}  // namespace cuelight
