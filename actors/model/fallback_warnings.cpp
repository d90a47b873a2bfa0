#include "cuelight/actors/model/fallback_warnings.h"

#include <map>

namespace cuelight {
namespace {

using Tally = std::map<std::string_view, size_t>;

std::string tally_text(const Tally& tally) {
  std::string text;
  for (const auto& [name, count] : tally)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  return text + "; `inspect` names the nodes";
}

}  // namespace

void FallbackWarnings::announce(const BoundSchedule& bound, const std::string& device, const Log& log) {
  const Program& program = bound.schedule().program;
  Tally tally;
  for (const StepId step : program.steps.ids()) {
    if (bound.device_of(step) != device) ++tally[program.kernel_name(step)];
  }
  if (tally.empty()) return;
  give(fmt::format("{} has no kernel for these steps, so the CPU computes them: {}", device,
                   tally_text(tally)),
       log);
}

void FallbackWarnings::announce(std::span<const NodeName> between_stages, const std::string& device,
                                const Log& log) {
  Tally tally;
  for (const NodeName& node : between_stages) ++tally[node.op];
  if (tally.empty()) return;
  give(fmt::format("{} leaves the nodes between stages to the CPU: {}", device, tally_text(tally)), log);
}

void FallbackWarnings::give(const std::string& notice, const Log& log) {
  const std::lock_guard lock(mutex_);
  if (!logged_.insert(notice).second) return;
  new_.push_back(notice);
  log.write(LogLevel::kWarning, "{}", notice);
}

std::vector<std::string> FallbackWarnings::take_new() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_, {});
}

}  // namespace cuelight
