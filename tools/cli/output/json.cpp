#include "output/json.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "cuelight/messages/escape.h"

namespace cuelight::cli {
namespace {

using Value = nlohmann::ordered_json;

constexpr size_t kLongestBrief = 80;
constexpr size_t kDeepest = 100;   // The library copies and prints values by recursion.
constexpr size_t kMostKeys = 256;  // Of one object. The library compares each new key with all before it.
constexpr size_t kLongestJsonFile = size_t{32} << 20;  // A parsed value takes many times its text.

// The file may be a pipe.
Result<std::string> read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block; file;) {
    file.read(block.data(), block.size());
    const std::string_view piece(block.data(), file.gcount());
    // The parser would take it for the end.
    if (piece.find('\0') != std::string_view::npos)
      return invalid("{}: it holds a zero byte, so it is not JSON in UTF-8", path.string());
    text += piece;
    if (text.size() > kLongestJsonFile) return invalid("{}: it is past the limit of 32 MiB", path.string());
  }
  if (file.eof()) return text;
  return invalid("cannot read '{}': {}", path.string(), std::generic_category().message(errno));
}

// Finds where a text stops being JSON that can be read without doubt.
class Checker final : public nlohmann::json_sax<Value> {
 public:
  explicit Checker(const std::string& text) : text_(text), stream_(text) {}

  Status check() {
    Value::sax_parse(stream_, this);
    return status_;
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Value::binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& key) override {
    if (keys_.back().size() == kMostKeys)
      return fail(stream_.tellg(), fmt::format("an object has more than {} keys", kMostKeys));
    return keys_.back().insert(key).second ||
           fail(stream_.tellg(), fmt::format("the key {} is repeated", Json(key).brief()));
  }

  bool parse_error(size_t position, const std::string& token, const Value::exception& error) override {
    if (dynamic_cast<const Value::out_of_range*>(&error)) return fail(position, "the number is too large");
    // Leaves out the library's own code and position, and the token, which may be long and hold any bytes.
    std::string cause = error.what();
    if (const size_t at = cause.find(" - "); at != std::string::npos) cause.erase(0, at + 3);
    const std::string quote = fmt::format("; last read: '{}'", token);
    if (const size_t at = cause.find(quote); at != std::string::npos) cause.erase(at, quote.size());
    return fail(position, "not JSON: " + cause);
  }

 private:
  bool enter() {
    keys_.emplace_back();
    return keys_.size() <= kDeepest ||
           fail(stream_.tellg(), fmt::format("nested more than {} deep", kDeepest));
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  // The fault is at the last of the bytes read.
  bool fail(size_t bytes_read, std::string_view cause) {
    std::string_view before = text_.substr(0, bytes_read - 1);
    if (before.starts_with("\xEF\xBB\xBF")) before.remove_prefix(3);
    const size_t line_start = before.rfind('\n') + 1;  // 0 where there is none.
    status_ = invalid("line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                      before.size() - line_start + 1, cause);
    return false;
  }

  std::string_view text_;
  std::istringstream stream_;
  std::vector<std::set<std::string>> keys_;  // Of each open object or list.
  Status status_;
};

}  // namespace

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(bool value) : Json() { *value_ = value; }
Json::Json(int64_t value) : Json() { *value_ = value; }
Json::Json(double value) : Json() { *value_ = value; }
Json::Json(std::string_view text) : Json() { *value_ = text; }

Json::Json(const std::vector<Json>& items) : Json() {
  *value_ = Value::array();
  for (const Json& item : items) value_->push_back(*item.value_);
}

Json Json::object(const Members& members) {
  Json json;
  *json.value_ = Value::object();
  for (const auto& [key, member] : members) (*json.value_)[std::string(key)] = *member.value_;
  return json;
}

Result<Json> Json::read(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const std::string text, read_text(path));
  if (const Status checked = Checker(text).check(); !checked) return within(path.string(), checked.error());
  Json json;
  *json.value_ = Value::parse(text, nullptr, /*allow_exceptions=*/false);
  return json;
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_object() const { return value_->is_object(); }

std::optional<bool> Json::boolean() const {
  return value_->is_boolean() ? std::optional(value_->get<bool>()) : std::nullopt;
}

std::optional<int64_t> Json::integer() const {
  const bool overflows = value_->is_number_unsigned() && !std::in_range<int64_t>(value_->get<uint64_t>());
  return value_->is_number_integer() && !overflows ? std::optional(value_->get<int64_t>()) : std::nullopt;
}

std::optional<std::string> Json::text() const {
  return value_->is_string() ? std::optional(value_->get<std::string>()) : std::nullopt;
}

std::optional<std::vector<Json>> Json::items() const {
  if (!value_->is_array()) return std::nullopt;
  std::vector<Json> items;
  for (Value& item : *value_) items.push_back(Json(*this, item));
  return items;
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> keys;
  if (!is_object()) return keys;
  for (auto member = value_->begin(); member != value_->end(); ++member) keys.push_back(member.key());
  return keys;
}

Json Json::operator[](const char* key) const {
  const auto member = value_->find(key);
  return member == value_->end() ? Json() : Json(*this, *member);
}

Result<double> Json::number(const std::string& key, double fallback) const {
  const auto member = value_->find(key);
  if (member == value_->end()) return fallback;
  if (!member->is_number()) return invalid("'{}' is not a number", key);
  return member->get<double>();
}

std::string Json::brief() const {
  std::string text = value_->dump(-1, ' ', false, Value::error_handler_t::replace);
  if (text.size() <= kLongestBrief) return text;
  size_t end = kLongestBrief;
  while ((text[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 sequence.
  return text.substr(0, end) + "...";
}

void Json::print() const {
  fmt::print("{}\n", escape_controls_in_json(value_->dump(2, ' ', false, Value::error_handler_t::replace)));
}

}  // namespace cuelight::cli
