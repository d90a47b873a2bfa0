#include "cuelight/dump/config/json_value.h"

#include <nlohmann/json.hpp>

#include "cuelight/messages/escape.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kDeepestJson = 100;           // A tree is destroyed by recursion.
constexpr size_t kLongestJsonCause = 300;      // The parser quotes a token, which may be the whole file.
constexpr size_t kMostJsonValues = 1'000'000;  // Each takes about 100 bytes, for as few as 2 of text.

class JsonTreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Result<JsonValue> build(std::string_view text) {
    open_.emplace_back();
    if (!nlohmann::json::sax_parse(text, this)) return invalid("{}", cause_);
    return std::move(open_[0].children[0]);
  }

  bool null() override { return add({.key = key_}); }
  bool boolean(bool value) override { return scalar(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return scalar(std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return scalar(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return scalar(text); }
  bool string(std::string& text) override { return scalar(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return enter(JsonValue::Kind::kObject); }
  bool start_array(size_t /*size*/) override { return enter(JsonValue::Kind::kList); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();  // After the library's own code, in brackets.
    cause_ = "not JSON: " + printable(what.substr(what.find(' ') + 1), kLongestJsonCause);
    return false;
  }

 private:
  bool add(JsonValue value) {
    open_.back().children.push_back(std::move(value));
    key_.clear();
    if (++count_ <= kMostJsonValues) return true;
    cause_ = fmt::format("it holds more than {} values", kMostJsonValues);
    return false;
  }

  bool scalar(std::string text) { return add({JsonValue::Kind::kScalar, key_, std::move(text)}); }

  bool enter(JsonValue::Kind kind) {
    open_.push_back({kind, std::exchange(key_, {})});
    if (open_.size() <= kDeepestJson + 1) return true;
    cause_ = fmt::format("it is nested more than {} deep", kDeepestJson);
    return false;
  }

  bool leave() {
    JsonValue whole = std::move(open_.back());
    open_.pop_back();
    return add(std::move(whole));
  }

  std::vector<JsonValue> open_;  // The first holds the document.
  size_t count_ = 0;
  std::string key_;
  std::string cause_;
};

}  // namespace

const JsonValue& JsonValue::operator[](std::string_view name) const {
  static const JsonValue kAbsent;
  for (const JsonValue& child : children) {
    if (child.key == name) return child;
  }
  return kAbsent;
}

Result<JsonValue> parse_json_value(std::string_view text) {
  if (text.size() > kLongestJson) return invalid("it is past the limit of 32 MiB");
  // The parser would take it for the end.
  if (text.find('\0') != std::string_view::npos)
    return invalid("it holds a zero byte, so it is not JSON in UTF-8");
  return JsonTreeBuilder().build(text);
}

std::string json_literal(std::string_view text) {
  return escape_controls_in_json(
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace cuelight
