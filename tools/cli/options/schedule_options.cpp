#include "options/schedule_options.h"

#include <array>

#include "cuelight/runtime/support/parse_integer.h"

namespace cuelight::cli {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::optional<int> count_up_to(int limit, std::string_view text) {
  const std::optional<int> count = parse_integer<int>(text);
  return count >= 1 && count <= limit ? count : std::nullopt;
}

Status take_streams(std::string_view value, ScheduleOptions& options) {
  constexpr int kMax = ScheduleOptions::kMaxStreams;
  options.streams = value == "auto" ? ScheduleOptions::kAutoStreams : count_up_to(kMax, value);
  if (!options.streams) return invalid("'{}' is neither auto nor a whole number from 1 to {}", value, kMax);
  return {};
}

Status take_super_kernels(std::string_view value, ScheduleOptions& options) {
  if (value != "auto" && value != "off") return invalid("'{}' is neither auto nor off", value);
  options.super_kernels = value == "auto";
  return {};
}

// A pattern may contain '='. An empty one would match every node, and is more likely an unset variable.
Status take_scope(std::string_view value, ScheduleOptions& options) {
  const size_t at = value.find('=');
  if (at == kNowhere || at == 0 || at + 1 == value.size()) return invalid("'{}' is not NAME=REGEX", value);
  options.scopes.push_back({std::string(value.substr(0, at)), std::string(value.substr(at + 1))});
  return {};
}

Status take_strict_check(std::string_view value, ScheduleOptions& options) {
  using Action = ScheduleOptions::StrictCheck::Action;
  const size_t at = value.find('=');
  const std::string_view action = at == kNowhere ? value : value.substr(at + 1);
  if (at == 0 || (action != "bypass" && action != "abort")) {
    return invalid("'{}' is not bypass, abort, NAME=bypass or NAME=abort", value);
  }
  options.strict_checks.push_back({std::string(value.substr(0, at == kNowhere ? 0 : at)),
                                   action == "bypass" ? Action::kBypass : Action::kAbort});
  return {};
}

Status take_core_limit(std::string_view value, ScheduleOptions& options) {
  constexpr int kMax = RuntimeOptions::kMaxThreads;
  const size_t at = value.rfind('=');
  const auto cores = at == kNowhere || at == 0 ? std::nullopt : count_up_to(kMax, value.substr(at + 1));
  if (!cores) return invalid("'{}' is not REGEX=N, with N from 1 to {}", value, kMax);
  options.core_limits.push_back({std::string(value.substr(0, at)), *cores});
  return {};
}

constexpr auto kOptions = std::to_array<ScheduleOption>({
    {"--streams", "auto|N", "Spread independent branches where it pays, or over up to N streams", false,
     take_streams},
    {"--super-kernels", "auto|off", "Whether to form super kernels other than those of --scope", false,
     take_super_kernels},
    {"--scope", "NAME=REGEX", "Make one super kernel of the nodes whose names match", true, take_scope},
    {"--strict-scope-check", "[NAME=]bypass|abort",
     "Where another step stands among a scope's, leave it unfused or fail, in place of a cut", true,
     take_strict_check},
    {"--core-limit", "REGEX=N", "Give at most N cores to the nodes whose names match", true, take_core_limit},
});

}  // namespace

std::span<const ScheduleOption> schedule_options() { return kOptions; }

}  // namespace cuelight::cli
