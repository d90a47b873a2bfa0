#pragma once

#include <filesystem>

#include "cuelight/runtime/images/settings.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Makes the inputs that the aipp.cfg at `path` names take pixels, by a node in front of each, and turns the
// gears into shapes of pixels. An empty path changes nothing.
Status add_preprocessing(Graph& graph, std::vector<Gear>& gears, const std::filesystem::path& path);

// In the order of the graph's inputs.
Result<std::vector<ImageInput>> find_image_inputs(const Graph& graph);

}  // namespace cuelight
