#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight::cli {

// An immutable JSON value. It keeps nlohmann-json, which is slow to compile, inside json.cpp.
class Json {
 public:
  using Members = std::vector<std::pair<std::string_view, Json>>;

  Json();  // null
  Json(bool value);
  Json(int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<int64_t>(value)) {}
  Json(double value);  // NaN and the infinities are printed as null.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(const std::vector<Json>& items);
  template <class T>
  Json(const std::vector<T>& items) : Json(std::vector<Json>(items.begin(), items.end())) {}

  static Json object(const Members& members);
  template <class T>
  static Json list(const std::vector<T>& items, Json (*convert)(const T&)) {
    std::vector<Json> converted(items.size());
    std::ranges::transform(items, converted.begin(), convert);
    return converted;
  }

  // Skips a byte-order mark, and refuses a repeated key. Errors name the path, line and column.
  static Result<Json> read(const std::filesystem::path& path);

  bool is_null() const;
  bool is_object() const;
  // Each is empty for a value of another type.
  std::optional<bool> boolean() const;
  std::optional<int64_t> integer() const;
  std::optional<std::string> text() const;
  std::optional<std::vector<Json>> items() const;
  std::vector<std::string> keys() const;
  // A member of an object, or else null.
  Json operator[](const char* key) const;

  // A member of an object: `fallback` if there is none, an error if it is not a number.
  Result<double> number(const std::string& key, double fallback) const;
  // The start of its JSON text, on one line, for a message.
  std::string brief() const;
  // On standard output. Bytes that are not UTF-8 become U+FFFD.
  void print() const;

 private:
  // Shares `part`, which lies inside `whole`.
  Json(const Json& whole, nlohmann::ordered_json& part) : value_(whole.value_, &part) {}

  std::shared_ptr<nlohmann::ordered_json> value_;
};

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace cuelight::cli
