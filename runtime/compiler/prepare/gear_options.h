#pragma once

#include <string_view>

#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// As ModelOptions has them.
struct GearOptions {
  std::string_view input_shape;
  std::string_view batch_sizes;
  std::string_view image_sizes;
  std::string_view dims;
  std::vector<std::string_view> state_inputs;  // Gears leave these open.

  bool has_gears() const { return !batch_sizes.empty() || !image_sizes.empty() || !dims.empty(); }
};

// The gears that the options give, for a graph whose inputs are already restricted. If the plan has
// `compiled` gears, the options only select among those. Axes that a gear sets apart lose their common
// symbol.
Result<std::vector<Gear>> choose_gears(const Graph& graph, std::vector<Gear> compiled,
                                       const GearOptions& options);

}  // namespace cuelight
