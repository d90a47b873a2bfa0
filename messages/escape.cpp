#include "cuelight/messages/escape.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

namespace cuelight {
namespace {

struct Character {
  uint32_t code = 0;
  size_t length = 0;
};

// None if the text does not begin with UTF-8.
std::optional<Character> first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return Character{lead, 1};
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return std::nullopt;
  uint32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLowest = {0, 0, 0x80, 0x800, 0x10000};  // Lower ones are overlong forms.
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  if (code < kLowest[length] || code > 0x10ffff || is_surrogate) return std::nullopt;
  return Character{code, length};
}

// With Unicode's line separators, and the codes that turn the direction of what follows.
bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string escape_controls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::optional<Character> first = first_character(text);
    const size_t kept = first && !is_control(first->code) ? first->length : 0;
    shown += kept ? text.substr(0, kept) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(kept ? kept : 1);
  }
  return shown;
}

std::string escape_controls_in_json(std::string_view json) {
  std::string shown;
  while (!json.empty()) {
    const auto [code, length] = first_character(json).value_or(Character{0, 1});
    shown += code > ' ' && is_control(code) ? fmt::format("\\u{:04x}", code) : json.substr(0, length);
    json.remove_prefix(length);
  }
  return shown;
}

}  // namespace cuelight
