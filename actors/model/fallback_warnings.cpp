#include "cuelight/actors/model/fallback_warnings.h"

namespace cuelight {

void FallbackWarnings::warn(const BoundSchedule& bound, const std::string& device, const Log& log) {
  const Program& program = bound.schedule().program;
  Counts counts;
  for (const StepId step : program.steps.ids()) {
    if (bound.device_of(step) != device) ++counts[program.kernel_name(step)];
  }
  log_once(device + " has no kernel for these steps, so the CPU computes them", counts, log);
}

void FallbackWarnings::warn(std::span<const NodeName> between_stages, const std::string& device,
                            const Log& log) {
  Counts counts;
  for (const NodeName& node : between_stages) ++counts[node.op];
  log_once(device + " leaves the nodes between stages to the CPU", counts, log);
}

void FallbackWarnings::log_once(const std::string& what, const Counts& counts, const Log& log) {
  if (counts.empty()) return;
  std::string list;
  for (const auto& [name, count] : counts)
    list += fmt::format("{}{} {}", list.empty() ? "" : ", ", count, name);
  const std::string warning = fmt::format("{}: {}; `inspect` names the nodes", what, list);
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
