#pragma once

#include <string_view>

#include "cuelight/messages/result.h"

namespace cuelight {

// No overlong form, surrogate or code point past U+10FFFF.
bool is_well_formed_utf8(std::string_view text);
// Of one element of an input, whose index the error gives.
Status expect_utf8(std::string_view text, int64_t index);

// The rest is for well-formed text.

inline size_t utf8_width(char first_byte) {
  const auto byte = static_cast<unsigned char>(first_byte);
  return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}
int64_t count_code_points(std::string_view text);
// Removes the first from `text`, which is not empty.
char32_t take_code_point(std::string_view& text);
// Returns the end of what it wrote, which is at most 4 bytes.
char* write_code_point(char32_t point, char* to);

}  // namespace cuelight
