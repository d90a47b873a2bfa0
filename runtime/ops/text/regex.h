#pragma once

#include <re2/re2.h>

#include <memory>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

// For a WorkMeter: one search takes about as long as reading this many bytes.
constexpr int64_t kRegexCallCost = 32;

// Of the matches that start at one place.
enum class PreferredMatch : bool { kFirstAlternative, kLongest };

inline Result<std::unique_ptr<RE2>> compile_regex(std::string_view attribute, const std::string& pattern,
                                                  PreferredMatch preferred) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(preferred == PreferredMatch::kLongest);
  auto regex = std::make_unique<RE2>(pattern, options);
  if (regex->ok()) return regex;
  return invalid("{} '{}' is not an RE2 expression: {}", attribute, printable(pattern),
                 printable(regex->error()));
}

}  // namespace cuelight
