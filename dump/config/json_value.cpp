#include "cuelight/dump/config/json_value.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cuelight/messages/escape.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

using LibraryJson = nlohmann::ordered_json;

constexpr size_t kDeepestJson = 100;           // A tree is copied, printed and destroyed by recursion.
constexpr size_t kLongestJsonCause = 300;      // The parser quotes a token, which may be the whole file.
constexpr size_t kMostJsonValues = 1'000'000;  // Each takes about 100 bytes, for as few as 2 of text.
constexpr size_t kMostStrictJsonValues = 4'000'000;  // More than task graphs of the longest file have.
constexpr size_t kMostStrictJsonKeys = 256;          // Of one object. Each is compared with all before it.
constexpr size_t kLongestBriefJson = 80;

class JsonBuilder final : public nlohmann::json_sax<LibraryJson> {
 public:
  enum class Mode : bool { kLenient, kStrict };

  JsonBuilder(const std::string& text, Mode mode)
      : text_(text), stream_(text), is_strict_(mode == Mode::kStrict) {}

  Result<Json> build() {
    if (text_.size() > kLongestJson) return invalid("it is past the limit of 32 MiB");
    // The parser would take it for the end.
    if (text_.find('\0') != std::string_view::npos)
      return invalid("it holds a zero byte, so it is not JSON in UTF-8");
    if (!LibraryJson::sax_parse(stream_, this)) return invalid("{}", cause_);
    return std::move(open_[0].children[0]);
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add({Json::Kind::kNumber, std::to_string(value)}); }
  bool number_float(double /*value*/, const std::string& text) override {
    return add({Json::Kind::kNumber, text});
  }
  bool string(std::string& text) override { return add(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return enter(Json::Kind::kObject); }
  bool start_array(size_t /*size*/) override { return enter(Json::Kind::kList); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    key_ = name;
    if (!is_strict_) return true;
    const std::vector<Json>& members = open_.back().children;
    if (members.size() == kMostStrictJsonKeys)
      return fail_at(stream_.tellg(), fmt::format("an object has more than {} keys", kMostStrictJsonKeys));
    return std::ranges::count(members, name, &Json::key) == 0 ||
           fail_at(stream_.tellg(), fmt::format("the key {} is repeated", Json(name).brief()));
  }

  bool parse_error(size_t position, const std::string& token, const LibraryJson::exception& error) override {
    std::string cause = error.what();  // It starts with the library's own code, in brackets.
    if (!is_strict_)
      return fail("not JSON: " + printable(cause.substr(cause.find(' ') + 1), kLongestJsonCause));
    if (dynamic_cast<const LibraryJson::out_of_range*>(&error))
      return fail_at(position, "the number is too large");
    // Leaves out the library's position too, and the token, which may be long and hold any bytes.
    if (const size_t at = cause.find(" - "); at != std::string::npos) cause.erase(0, at + 3);
    const std::string quote = fmt::format("; last read: '{}'", token);
    if (const size_t at = cause.find(quote); at != std::string::npos) cause.erase(at, quote.size());
    return fail_at(position, "not JSON: " + cause);
  }

 private:
  bool add(Json value) {
    value.key = std::exchange(key_, {});
    open_.back().children.push_back(std::move(value));
    const size_t most = is_strict_ ? kMostStrictJsonValues : kMostJsonValues;
    return ++count_ <= most || fail(fmt::format("it holds more than {} values", most));
  }

  bool enter(Json::Kind kind) {
    open_.emplace_back(kind, "").key = std::exchange(key_, {});
    if (open_.size() <= kDeepestJson + 1) return true;
    const std::string cause = fmt::format("nested more than {} deep", kDeepestJson);
    return is_strict_ ? fail_at(stream_.tellg(), cause) : fail("it is " + cause);
  }

  bool leave() {
    Json whole = std::move(open_.back());
    open_.pop_back();
    key_ = std::move(whole.key);
    return add(std::move(whole));
  }

  bool fail(std::string cause) {
    cause_ = std::move(cause);
    return false;
  }

  // The fault is at the last of the bytes read.
  bool fail_at(size_t bytes_read, std::string_view cause) {
    std::string_view before = text_.substr(0, bytes_read - 1);
    if (before.starts_with("\xEF\xBB\xBF")) before.remove_prefix(3);
    const size_t line_start = before.rfind('\n') + 1;  // 0 where there is none.
    return fail(fmt::format("line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                            before.size() - line_start + 1, cause));
  }

  std::string_view text_;
  std::istringstream stream_;  // It tells how far the parser has read.
  bool is_strict_;
  std::vector<Json> open_ = std::vector<Json>(1);  // The first holds the document.
  size_t count_ = 0;
  std::string key_;
  std::string cause_;
};

template <class Integer>
std::optional<Integer> json_integer(const Json& value) {
  return value.kind == Json::Kind::kNumber ? parse_integer<Integer>(value.text) : std::nullopt;
}

LibraryJson to_library_json(const Json& value) {
  if (value.is_null()) return nullptr;
  if (value.is_string()) return value.text;
  if (value.kind == Json::Kind::kBoolean) return value.text == "true";
  if (const auto integer = json_integer<int64_t>(value)) return *integer;
  if (const auto large = json_integer<uint64_t>(value)) return *large;
  if (const auto real = value.number()) return *real;
  LibraryJson whole(value.is_list() ? LibraryJson::value_t::array : LibraryJson::value_t::object);
  for (const Json& child : value.children)
    (value.is_list() ? whole.emplace_back() : whole[child.key]) = to_library_json(child);
  return whole;
}

}  // namespace

Json::Json(Kind its_kind, std::string_view its_text) : kind(its_kind), text(its_text) {}

// Seventeen digits keep every bit, and the exponent tells it from an integer.
Json::Json(double value) : Json(Kind::kNumber, fmt::format("{:.16e}", value)) {}

Json Json::object(Members members) {
  Json object(Kind::kObject, "");
  for (auto& member : members) object.children.emplace_back(std::move(member.second)).key = member.first;
  return object;
}

std::optional<int64_t> Json::integer() const { return json_integer<int64_t>(*this); }

std::optional<double> Json::number() const {
  return kind == Kind::kNumber ? std::optional(std::strtod(text.c_str(), nullptr)) : std::nullopt;
}

const Json& Json::operator[](std::string_view name) const {
  static const Json kAbsent;
  const auto member = std::ranges::find(children, name, &Json::key);
  return member == children.end() ? kAbsent : *member;
}

std::string Json::serialize(int indent) const {
  return to_library_json(*this).dump(indent, ' ', false, LibraryJson::error_handler_t::replace);
}

std::string Json::brief() const {
  std::string whole = serialize();
  if (whole.size() <= kLongestBriefJson) return whole;
  size_t end = kLongestBriefJson;
  while ((whole[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 sequence.
  return whole.substr(0, end) + "...";
}

std::string json_literal(std::string_view text) { return escape_controls_in_json(Json(text).serialize()); }

Result<Json> parse_json(std::string_view text) {
  return JsonBuilder(std::string(text), JsonBuilder::Mode::kLenient).build();
}

Result<Json> read_strict_json(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block; file;) {
    file.read(block.data(), block.size());
    const std::string_view piece(block.data(), file.gcount());
    text += piece;
    // The builder refuses both, so the rest need not be read.
    if (text.size() > kLongestJson || piece.find('\0') != std::string_view::npos) break;
  }
  if (!file && !file.eof())
    return invalid("cannot read '{}': {}", path.string(), std::generic_category().message(errno));
  Result<Json> json = JsonBuilder(text, JsonBuilder::Mode::kStrict).build();
  if (!json) return within(path.string(), json.error());
  return json;
}

}  // namespace cuelight
