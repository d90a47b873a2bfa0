#pragma once

#include <span>
#include <string>
#include <string_view>

namespace cuelight {

// "; did you mean 'x'?" for the candidate that `name` most likely misspells, or "" if none is near.
std::string did_you_mean(std::string_view name, std::span<const std::string_view> candidates);

}  // namespace cuelight
