#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cuelight/runtime/support/parse_integer.h"

// Lists of sizes, as users type them.

namespace cuelight::option_text {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// No pieces for a blank text.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  if (trimmed(text).empty()) return pieces;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    pieces.push_back(trimmed(text.substr(0, end)));
  }
  return pieces;
}

// None unless all of the text is a number that is not negative.
inline std::optional<int64_t> parse_size(std::string_view text) {
  const std::optional<int64_t> size = parse_integer<int64_t>(text);
  return size >= 0 ? size : std::nullopt;
}

}  // namespace cuelight::option_text
