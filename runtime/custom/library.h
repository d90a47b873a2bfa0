#pragma once

#include <filesystem>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/custom/operator.h"

namespace cuelight {

// Runs the library's code, so the path must come from the program or its command line. No folder is searched
// for it. It stays loaded until the process ends. Errors leave it to the caller to name the file.
Result<std::vector<CustomOperator>> load_operator_library(const std::filesystem::path& path);

}  // namespace cuelight
