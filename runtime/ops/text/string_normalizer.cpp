#include <clocale>
#include <cwctype>
#include <unordered_set>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/ops/text/text.h"
#include "cuelight/runtime/support/utf8.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

enum class CaseChange : uint8_t { kNone, kLower, kUpper };

// Changes case one code point at a time, as ONNX Runtime does with the C library's locales. Those differ only
// in the letter i, so the one that every system has serves for all, and no answer depends on what is
// installed.
class CaseMapping {
 public:
  static Result<CaseMapping> of(std::string_view locale) {
    CaseMapping mapping;
    if (locale == "C" || locale == "POSIX") return mapping;
    static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    if (!unicode) return unsupported("it needs the C.UTF-8 locale, which this system lacks");
    mapping.unicode_ = unicode;
    const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
    mapping.has_dotless_i_ = language == "tr" || language == "az" || language == "crh";
    return mapping;
  }

  // No letter's other case takes more than twice its bytes.
  static size_t most_bytes(std::string_view text) { return 2 * text.size(); }

  // Returns the end of what it wrote.
  char* write(std::string_view text, CaseChange change, char* to) const {
    if (change == CaseChange::kNone) return std::ranges::copy(text, to).out;
    while (!text.empty()) {
      const char32_t point = take_code_point(text);
      to = write_code_point(change == CaseChange::kLower ? lower(point) : upper(point), to);
    }
    return to;
  }

  void assign_lower(std::string_view text, std::string& to) const {
    to.resize(most_bytes(text));
    to.resize(write(text, CaseChange::kLower, to.data()) - to.data());
  }

 private:
  char32_t lower(char32_t point) const {
    if (point == U'I' && has_dotless_i_) return U'\u0131';
    if (point >= U'A' && point <= U'Z') return point - U'A' + U'a';
    return point < 0x80 || !unicode_ ? point : towlower_l(point, unicode_);
  }
  char32_t upper(char32_t point) const {
    if (point == U'i' && has_dotless_i_) return U'\u0130';
    if (point >= U'a' && point <= U'z') return point - U'a' + U'A';
    return point < 0x80 || !unicode_ ? point : towupper_l(point, unicode_);
  }

  locale_t unicode_ = nullptr;  // Without it, only ASCII's letters have a case.
  bool has_dotless_i_ = false;
};

struct StringNormalization : Prepared {
  CaseMapping mapping;
  CaseChange change = CaseChange::kNone;
  bool ignores_case = true;
  std::unordered_set<std::string> stop_words;
  MemoryCharge charge;  // For those.

  // The form in which texts and stop words are compared.
  void assign_key(std::string_view text, std::string& key) const {
    if (ignores_case) return mapping.assign_lower(text, key);
    key = text;
  }
};

Result<PreparedPtr> prepare_string_normalizer(const Node& node) {
  auto prepared = std::make_unique<StringNormalization>();
  CUELIGHT_ASSIGN(const size_t change,
                  exact_choice({node, {}}, "case_change_action", {"NONE", "LOWER", "UPPER"}));
  prepared->change = static_cast<CaseChange>(change);
  prepared->ignores_case = node.attributes.integer("is_case_sensitive", 0) == 0;
  CUELIGHT_ASSIGN(prepared->mapping, CaseMapping::of(node.attributes.text("locale", "en_US")));
  constexpr size_t kBytesPerWord = 72;  // Its entry and its bucket.
  size_t bytes = 0;
  std::string key;
  for (const std::string& word : node.attributes.get<std::vector<std::string>>("stopwords", {})) {
    if (!is_well_formed_utf8(word)) return invalid("a stop word is not valid UTF-8");
    prepared->assign_key(word, key);
    bytes += kBytesPerWord + key.size();
    CUELIGHT_TRY(prepared->charge.cover(bytes));
    prepared->stop_words.insert(key);
  }
  return PreparedPtr(std::move(prepared));
}

Result<std::vector<Tensor>> normalize_strings(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kString}));
  const Tensor& input = *node.constant(0);
  Shape shape = input.shape();
  if (input.size() == 0 || !(shape.size() == 1 || (shape.size() == 2 && shape[0] == 1)))
    return invalid("the input has shape {}, but must be [C] or [1,C], with C above 0", to_string(shape));
  const auto& prepared = node.prepared<StringNormalization>();
  WorkMeter meter(stop_check);
  TokenRows rows(meter);
  std::string key;
  for (int64_t index = 0; index < shape.back(); ++index) {
    const std::string_view text = string_at(input, index);
    CUELIGHT_TRY(expect_utf8(text, index));
    CUELIGHT_TRY(meter.spend(1 + std::ssize(text)));
    if (!prepared.stop_words.empty()) prepared.assign_key(text, key);
    if (!prepared.stop_words.contains(key)) CUELIGHT_TRY(rows.add(text));
  }
  CUELIGHT_TRY(rows.end_row());

  // If every word is removed, one empty string remains.
  static constexpr std::string_view kNoWord;
  const std::span<const std::string_view> kept = rows.row(0).empty() ? std::span(&kNoWord, 1) : rows.row(0);
  shape.back() = std::ssize(kept);
  const auto most_bytes = [&](int64_t index) { return CaseMapping::most_bytes(kept[index]); };
  const auto write = [&](int64_t index, char* to) {
    return prepared.mapping.write(kept[index], prepared.change, to);
  };
  CUELIGHT_ASSIGN(Tensor output, written_strings(std::move(shape), meter, most_bytes, write));
  return std::vector{std::move(output)};
}

}  // namespace

void add_string_normalizer_rule(Rules& rules) {
  rules.push_back({.name = "StringNormalizer",
                   .since = 10,
                   .attributes = {{"case_change_action", kString},
                                  {"is_case_sensitive", kInt},
                                  {"locale", kString},
                                  {"stopwords", kStrings}},
                   .on_host = normalize_strings,
                   .prepare = prepare_string_normalizer,
                   .gives_strings = first_output_is_strings});
}

}  // namespace cuelight
