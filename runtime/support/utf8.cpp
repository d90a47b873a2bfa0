#include "cuelight/runtime/support/utf8.h"

#include <algorithm>

namespace cuelight {
namespace {

bool continues_code_point(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

size_t encoded_width(char32_t point) {
  return point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
}

}  // namespace

bool is_well_formed_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    if (first < 0x80) {
      text.remove_prefix(1);
      continue;
    }
    const size_t width = utf8_width(text[0]);
    if (width == 1 || first > 0xf4 || width > text.size() ||
        !std::ranges::all_of(text.substr(1, width - 1), continues_code_point))
      return false;
    const char32_t point = take_code_point(text);
    if (encoded_width(point) != width || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
      return false;
  }
  return true;
}

Status expect_utf8(std::string_view text, int64_t index) {
  return is_well_formed_utf8(text) ? Status() : invalid("element {} of the input is not valid UTF-8", index);
}

int64_t count_code_points(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_code_point);
}

char32_t take_code_point(std::string_view& text) {
  const size_t width = utf8_width(text[0]);
  char32_t point = static_cast<unsigned char>(text[0]) & (width == 1 ? 0xffU : 0x7fU >> width);
  for (const char byte : text.substr(1, width - 1))
    point = point << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  text.remove_prefix(width);
  return point;
}

char* write_code_point(char32_t point, char* to) {
  const size_t width = encoded_width(point);
  for (size_t at = width - 1; at > 0; --at, point >>= 6U) to[at] = static_cast<char>(0x80U | (point & 0x3fU));
  to[0] = static_cast<char>(width == 1 ? point : (0xff00U >> width | point) & 0xffU);
  return to + width;
}

}  // namespace cuelight
