#pragma once

#include <filesystem>
#include <vector>

namespace cuelight {

// Where the modules that only some users need are looked for, in order.
std::vector<std::filesystem::path> module_folders();

}  // namespace cuelight
