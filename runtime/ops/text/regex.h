#pragma once

#include <re2/re2.h>

#include <memory>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {

// For a WorkMeter: one search takes about as long as reading this many bytes.
constexpr int64_t kRegexCallCost = 32;

// Of the matches that start at one place.
enum class PreferredMatch : bool { kFirstAlternative, kLongest };

// A short pattern can compile to megabytes.
struct Regex : RE2 {
  using RE2::RE2;
  MemoryCharge charge;
};

inline Result<std::unique_ptr<Regex>> compile_regex(std::string_view attribute, const std::string& pattern,
                                                    PreferredMatch preferred) {
  constexpr size_t kBytesPerInstruction = 16;
  CUELIGHT_TRY(check_stop());
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(preferred == PreferredMatch::kLongest);
  auto regex = std::make_unique<Regex>(pattern, options);
  if (!regex->ok()) {
    return invalid("{} '{}' is not an RE2 expression: {}", attribute, printable(pattern),
                   printable(regex->error()));
  }
  CUELIGHT_TRY(regex->charge.cover(sizeof(Regex) + kBytesPerInstruction * regex->ProgramSize()));
  return regex;
}

}  // namespace cuelight
