#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight {

constexpr size_t kLongestJson = size_t{32} << 20;  // Its strings are copied.

// JSON as it was written: scalars keep their text, and objects their order and their repeated keys.
struct JsonValue {
  enum class Kind : uint8_t { kNull, kScalar, kList, kObject };

  Kind kind = Kind::kNull;
  std::string key;   // In the object that holds it.
  std::string text;  // Of a string, a number or a boolean.
  std::vector<JsonValue> children;

  // A null where there is no such member.
  const JsonValue& operator[](std::string_view name) const;
};

Result<JsonValue> parse_json_value(std::string_view text);
// With its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_literal(std::string_view text);

}  // namespace cuelight
