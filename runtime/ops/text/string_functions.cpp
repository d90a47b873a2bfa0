// StringConcat, StringSplit and RegexFullMatch.

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/regex.h"
#include "cuelight/runtime/ops/text/string_output.h"
#include "cuelight/runtime/ops/text/text.h"

namespace cuelight {
namespace {

// An input, read by the indices of the shape that it is broadcast to.
class BroadcastStrings {
 public:
  BroadcastStrings(const Tensor& strings, const Shape& shape)
      : strings_(strings), shape_(shape), strides_(broadcast_strides(strings.shape(), shape)) {}

  std::string_view operator[](int64_t index) const {
    int64_t own = 0;
    for (size_t axis = shape_.size(); axis-- > 0; index /= shape_[axis])
      own += index % shape_[axis] * strides_[axis];
    return string_at(strings_, own);
  }

 private:
  const Tensor& strings_;
  const Shape& shape_;
  Shape strides_;
};

Result<std::vector<Tensor>> concatenate_strings(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the first input", {DType::kString}));
  CUELIGHT_TRY(expect_input_dtype(node, 1, "the second input", {DType::kString}));
  CUELIGHT_ASSIGN(const Shape shape, broadcast(node.input(0).shape, node.input(1).shape));
  const BroadcastStrings left(*node.constant(0), shape);
  const BroadcastStrings right(*node.constant(1), shape);
  const auto size_at = [&](int64_t index) { return left[index].size() + right[index].size(); };
  const auto write = [&](int64_t index, char* to) {
    return std::ranges::copy(right[index], std::ranges::copy(left[index], to).out).out;
  };
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(Tensor joined, written_strings(shape, meter, size_at, write));
  return std::vector{std::move(joined)};
}

// A negative number of `splits` sets no limit.
Status split_at_delimiter(std::string_view text, std::string_view delimiter, int64_t splits,
                          TokenRows& rows) {
  if (text.empty()) return {};
  for (int64_t made = 0; made != splits; ++made) {
    const size_t end = text.find(delimiter);
    if (end == std::string_view::npos) break;
    CUELIGHT_TRY(rows.add(text.substr(0, end)));
    text.remove_prefix(end + delimiter.size());
  }
  return rows.add(text);
}

// As in ONNX Runtime, a tab or a line break is no space.
Status split_at_spaces(std::string_view text, int64_t splits, TokenRows& rows) {
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  for (int64_t made = 0; !text.empty(); ++made) {
    text.remove_prefix(text.find_first_not_of(' '));
    const std::string_view token = made == splits ? text : text.substr(0, text.find(' '));
    CUELIGHT_TRY(rows.add(token));
    text.remove_prefix(token.size());
  }
  return {};
}

Result<std::vector<Tensor>> split_strings(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kString}));
  const Tensor& input = *node.constant(0);
  const std::string delimiter = node.attributes().text("delimiter", "");
  const int64_t splits = node.attributes().integer("maxsplit", -1);
  CUELIGHT_ASSIGN(Tensor counts, Tensor::allocate({DType::kInt64, input.shape()}));
  const std::span<int64_t> count_of = counts.mutable_values<int64_t>();
  WorkMeter meter(stop_check);
  TokenRows rows(meter);
  for (int64_t index = 0; index < std::ssize(count_of); ++index) {
    const std::string_view text = string_at(input, index);
    CUELIGHT_TRY(delimiter.empty() ? split_at_spaces(text, splits, rows)
                                   : split_at_delimiter(text, delimiter, splits, rows));
    CUELIGHT_TRY(rows.end_row());
    count_of[index] = std::ssize(rows.row(index));
  }
  CUELIGHT_ASSIGN(Tensor tokens, rows.padded(input.shape(), ""));
  return std::vector{std::move(tokens), std::move(counts)};
}

struct FullMatchPattern : Prepared {
  std::unique_ptr<Regex> regex;
};

Result<PreparedPtr> prepare_full_match(const Node& node) {
  auto pattern = std::make_unique<FullMatchPattern>();
  CUELIGHT_ASSIGN(pattern->regex, compile_regex("pattern", node.attributes.text("pattern", ""),
                                                PreferredMatch::kFirstAlternative));
  return PreparedPtr(std::move(pattern));
}

Result<std::vector<Tensor>> match_whole_strings(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input", {DType::kString}));
  const RE2& regex = *node.prepared<FullMatchPattern>().regex;
  CUELIGHT_ASSIGN(Tensor matches, Tensor::allocate({DType::kBool, node.input(0).shape}));
  const std::span<bool> is_match = matches.mutable_values<bool>();
  WorkMeter meter(stop_check);
  for (int64_t index = 0; index < std::ssize(is_match); ++index) {
    const std::string_view text = string_at(*node.constant(0), index);
    is_match[index] = RE2::FullMatch(re2::StringPiece(text.data(), text.size()), regex);
    CUELIGHT_TRY(meter.spend(kRegexCallCost + std::ssize(text)));
  }
  return std::vector{std::move(matches)};
}

}  // namespace

void add_string_functions_rules(Rules& rules) {
  rules.push_back({.name = "StringConcat",
                   .since = 20,
                   .inputs = {2, 2},
                   .on_host = concatenate_strings,
                   .gives_strings = first_output_is_strings});
  rules.push_back({.name = "StringSplit",
                   .since = 20,
                   .outputs = {2, 2},
                   .attributes = {{"delimiter", kString}, {"maxsplit", kInt}},
                   .on_host = split_strings,
                   .gives_strings = first_output_is_strings});
  rules.push_back({.name = "RegexFullMatch",
                   .since = 20,
                   .attributes = {{"pattern", kString, true}},
                   .on_host = match_whole_strings,
                   .prepare = prepare_full_match});
  add_string_normalizer_rule(rules);
}

}  // namespace cuelight
