#pragma once

#include <string>

namespace cuelight {

// "1572864 bytes (1.5 MiB)"
std::string size_text(size_t bytes);
// "1.50 MiB", for sizes that a reader compares with each other.
std::string mebibytes_text(size_t bytes);

}  // namespace cuelight
