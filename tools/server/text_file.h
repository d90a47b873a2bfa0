#pragma once

#include <filesystem>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight::server {

// Of a small file that a person wrote, without a byte-order mark. Errors name the path.
Result<std::string> read_text(const std::filesystem::path& path);
// Likewise, without the spaces around each line.
Result<std::vector<std::string>> read_lines(const std::filesystem::path& path);

}  // namespace cuelight::server
