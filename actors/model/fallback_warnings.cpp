#include "cuelight/actors/model/fallback_warnings.h"

#include <map>

namespace cuelight {
namespace {

using Counts = std::map<std::string_view, size_t>;

std::string counts_text(const Counts& counts) {
  std::string text;
  for (const auto& [name, count] : counts)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  return text + "; `inspect` names the nodes";
}

}  // namespace

void FallbackWarnings::warn(const BoundSchedule& bound, const std::string& device, const Log& log) {
  const Program& program = bound.schedule().program;
  Counts counts;
  for (const StepId step : program.steps.ids()) {
    if (bound.device_of(step) != device) ++counts[program.kernel_name(step)];
  }
  if (counts.empty()) return;
  log_once(fmt::format("{} has no kernel for these steps, so the CPU computes them: {}", device,
                       counts_text(counts)),
           log);
}

void FallbackWarnings::warn(std::span<const NodeName> between_stages, const std::string& device,
                            const Log& log) {
  Counts counts;
  for (const NodeName& node : between_stages) ++counts[node.op];
  if (counts.empty()) return;
  log_once(fmt::format("{} leaves the nodes between stages to the CPU: {}", device, counts_text(counts)),
           log);
}

void FallbackWarnings::log_once(const std::string& warning, const Log& log) {
  const std::lock_guard lock(mutex_);
  if (!logged_.insert(warning).second) return;
  new_.push_back(warning);
  log.write(LogLevel::kWarning, "{}", warning);
}

std::vector<std::string> FallbackWarnings::take_new() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_, {});
}

}  // namespace cuelight
