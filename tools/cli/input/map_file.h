#pragma once

#include <filesystem>

#include "cuelight/actors/cuelight.h"

namespace cuelight::cli {

// For an input that is a map: a `.json` file that holds an object.
Result<Tensor> read_json_map(const std::filesystem::path& path, const Port& port);

}  // namespace cuelight::cli
