#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

struct LabelledGraph {
  std::string label;  // For messages: `graph 2 "its name"`.
  TaskGraph graph;
};

// Reads a JSON list of task graphs. It checks each field alone; whether they fit together is the device's
// to say.
Result<std::vector<LabelledGraph>> read_task_graphs(const std::filesystem::path& path);

}  // namespace cuelight::cli
