#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/regex.h"
#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/ops/text/text.h"
#include "cuelight/runtime/support/utf8.h"

namespace cuelight {
namespace {

// With no expression at all, each character is a token.
struct TokenPatterns : Prepared {
  std::vector<std::unique_ptr<Regex>> separators;
  std::unique_ptr<Regex> token;
  int64_t least_characters = 1;
};

Result<PreparedPtr> prepare_tokenizer(const Node& node) {
  auto patterns = std::make_unique<TokenPatterns>();
  CUELIGHT_ASSIGN(patterns->least_characters, integer_attribute({node, {}}, "mincharnum", 1, 1));
  const auto* separators = node.attributes.find<std::vector<std::string>>("separators");
  const std::string token = node.attributes.text("tokenexp", "");
  if (separators ? separators->empty() : token.empty())
    return invalid("it needs separators or a tokenexp, which may not be empty");
  if (separators ? separators->size() == 1 && separators->front().empty() : token == ".") {
    if (patterns->least_characters > 1)
      return invalid("mincharnum is {}, but each token is one character", patterns->least_characters);
  } else if (separators) {
    for (const std::string& separator : *separators) {
      CUELIGHT_ASSIGN(patterns->separators.emplace_back(),
                      compile_regex("separator", separator, PreferredMatch::kLongest));
    }
  } else {
    CUELIGHT_ASSIGN(patterns->token, compile_regex("tokenexp", token, PreferredMatch::kLongest));
  }
  return PreparedPtr(std::move(patterns));
}

// Adds the tokens of well-formed texts to a row.
class TokenFinder {
 public:
  TokenFinder(const TokenPatterns& patterns, WorkMeter& meter) : patterns_(patterns), meter_(meter) {}

  Status add_tokens(std::string_view text, TokenRows& rows) {
    if (patterns_.token) return add_matches(text, rows);
    if (!patterns_.separators.empty()) return add_separated(text, rows);
    for (size_t at = 0; at < text.size(); at += utf8_width(text[at]))
      CUELIGHT_TRY(rows.add(text.substr(at, utf8_width(text[at]))));
    return {};
  }

 private:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
    bool is_found = false;
  };

  Result<Match> search(const RE2& regex, std::string_view text, size_t from) {
    if (from > text.size()) return Match();
    // Even for a short match, it may read all the rest.
    CUELIGHT_TRY(meter_.spend(kRegexCallCost + static_cast<int64_t>(text.size() - from)));
    re2::StringPiece found;
    if (!regex.Match({text.data(), text.size()}, from, text.size(), RE2::UNANCHORED, &found, 1))
      return Match();
    const auto begin = static_cast<size_t>(found.data() - text.data());
    return Match{begin, begin + found.size(), true};
  }

  static size_t after_character(std::string_view text, size_t at) {
    return at + (at < text.size() ? utf8_width(text[at]) : 1);
  }

  bool is_long_enough(std::string_view token) const {
    return count_code_points(token) >= patterns_.least_characters;
  }

  Status add_matches(std::string_view text, TokenRows& rows) {
    for (size_t from = 0;;) {
      CUELIGHT_ASSIGN(const Match match, search(*patterns_.token, text, from));
      if (!match.is_found) return {};
      const std::string_view token = text.substr(match.begin, match.end - match.begin);
      const bool is_kept = is_long_enough(token);
      if (is_kept) CUELIGHT_TRY(rows.add(token));
      from = is_kept ? match.end : after_character(text, match.begin);
    }
  }

  // As in ONNX Runtime, an empty match removes the character after it.
  Status add_pieces(const RE2& separator, std::string_view text, TokenRows& rows) {
    for (size_t from = 0; from < text.size();) {
      CUELIGHT_ASSIGN(const Match match, search(separator, text, from));
      const std::string_view piece = text.substr(from, (match.is_found ? match.begin : text.size()) - from);
      if (is_long_enough(piece)) CUELIGHT_TRY(rows.add(piece));
      if (!match.is_found) break;
      from = match.end > match.begin ? match.end : after_character(text, match.begin);
    }
    return {};
  }

  // Each separator splits the pieces that those before it left.
  Status add_separated(std::string_view text, TokenRows& rows) {
    std::unique_ptr<TokenRows> earlier;
    std::span<const std::string_view> pieces(&text, 1);
    for (const std::unique_ptr<Regex>& separator : std::span(patterns_.separators).first(last_separator())) {
      auto smaller = std::make_unique<TokenRows>(meter_);
      for (const std::string_view piece : pieces) CUELIGHT_TRY(add_pieces(*separator, piece, *smaller));
      CUELIGHT_TRY(smaller->end_row());
      earlier = std::move(smaller);
      pieces = earlier->row(0);
    }
    for (const std::string_view piece : pieces)
      CUELIGHT_TRY(add_pieces(*patterns_.separators.back(), piece, rows));
    return {};
  }

  size_t last_separator() const { return patterns_.separators.size() - 1; }

  const TokenPatterns& patterns_;
  WorkMeter& meter_;
};

Result<std::vector<Tensor>> tokenize_strings(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kString}));
  const Tensor& input = *node.constant(0);
  Shape shape = input.shape();
  if (shape.empty() || shape.size() > 2)
    return invalid("the input has shape {}, but must be [C] or [N,C]", to_string(shape));
  if (input.size() == 0) {
    shape.back() = 0;
    return std::vector{input.reshaped(std::move(shape))};
  }
  const bool has_marks = node.attributes().integer("mark", 0) != 0;
  WorkMeter meter(stop_check);
  TokenFinder finder(node.prepared<TokenPatterns>(), meter);
  TokenRows rows(meter);
  bool has_tokens = false;
  for (int64_t index = 0, count = input.size(); index < count; ++index) {
    const std::string_view text = string_at(input, index);
    CUELIGHT_TRY(expect_utf8(text, index));
    if (has_marks) CUELIGHT_TRY(rows.add("\x02"));
    if (!text.empty()) CUELIGHT_TRY(finder.add_tokens(text, rows));
    if (has_marks) CUELIGHT_TRY(rows.add("\x03"));
    CUELIGHT_TRY(rows.end_row());
    has_tokens |= rows.row(index).size() > (has_marks ? 2U : 0U);
  }
  // Where no text has a token, there are no marks either.
  const TokenRows no_rows(meter);
  CUELIGHT_ASSIGN(
      Tensor tokens,
      (has_tokens ? rows : no_rows).padded(std::move(shape), node.attributes().text("pad_value", "")));
  return std::vector{std::move(tokens)};
}

}  // namespace

void add_tokenizer_rule(Rules& rules) {
  rules.push_back({.name = "com.microsoft.Tokenizer",
                   .attributes = {{"mark", kInt, true},
                                  {"mincharnum", kInt, true},
                                  {"pad_value", kString, true},
                                  {"separators", kStrings},
                                  {"tokenexp", kString}},
                   .on_host = tokenize_strings,
                   .prepare = prepare_tokenizer,
                   .gives_strings = first_output_is_strings});
}

}  // namespace cuelight
