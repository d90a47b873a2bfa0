#pragma once

#include <concepts>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight {

constexpr size_t kLongestJson = size_t{32} << 20;  // A parsed value takes many times its text.

// JSON as it was written: scalars keep their text, and objects their order and their repeated keys. It keeps
// nlohmann-json, which is slow to compile, inside one unit.
struct Json {
  enum class Kind : uint8_t { kNull, kBoolean, kNumber, kString, kList, kObject };
  using Members = std::vector<std::pair<std::string_view, Json>>;

  Json() = default;
  Json(Kind its_kind, std::string_view its_text);
  Json(bool value) : Json(Kind::kBoolean, value ? "true" : "false") {}
  template <std::integral Integer>
  Json(Integer value) : Json(Kind::kNumber, std::to_string(static_cast<int64_t>(value))) {}
  Json(double value);
  Json(std::string_view value) : Json(Kind::kString, value) {}
  Json(const std::string& value) : Json(Kind::kString, value) {}
  Json(const char* value) : Json(Kind::kString, value) {}
  template <class T>
  Json(const std::vector<T>& items) : kind(Kind::kList), children(items.begin(), items.end()) {}

  static Json object(Members members);
  template <class T>
  static Json list(const std::vector<T>& items, Json (*convert)(const T&)) {
    Json list(Kind::kList, "");
    for (const T& item : items) list.children.push_back(convert(item));
    return list;
  }

  bool is_null() const { return kind == Kind::kNull; }
  bool is_scalar() const { return kind == Kind::kBoolean || kind == Kind::kNumber || is_string(); }
  bool is_string() const { return kind == Kind::kString; }
  bool is_list() const { return kind == Kind::kList; }
  bool is_object() const { return kind == Kind::kObject; }
  // Each is empty for a value of another type.
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  // The first member of that name, or else a null with no key.
  const Json& operator[](std::string_view name) const;

  // On one line by default. Bytes that are not UTF-8 become U+FFFD, and NaN and the infinities null.
  std::string serialize(int indent = -1) const;
  // The start of that, for a message.
  std::string brief() const;

  Kind kind = Kind::kNull;
  std::string key;   // In the object that holds it.
  std::string text;  // Of a scalar.
  std::vector<Json> children;
};

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
// With its quotes, and safe to show on a terminal.
std::string json_literal(std::string_view text);

// Both skip a byte-order mark. This leaves repeated keys to the caller, who can say which setting it is.
Result<Json> parse_json(std::string_view text);
// This refuses them, and its errors name the path, line and column. The file may be a pipe.
Result<Json> read_strict_json(const std::filesystem::path& path);

}  // namespace cuelight
