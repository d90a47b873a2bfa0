#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cuelight {

constexpr size_t kLongestShownName = 160;  // Exporters' longest names, of nested modules, fit.

// A name from a file, fit for a message: control characters and broken UTF-8 become "\x1b", and a name of
// more than `longest` bytes loses its middle.
std::string printable(std::string_view name, size_t longest = kLongestShownName);

}  // namespace cuelight
