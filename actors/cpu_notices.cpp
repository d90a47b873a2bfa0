#include "cuelight/actors/cpu_notices.h"

#include <map>

namespace cuelight {

void CpuNotices::announce(const BoundSchedule& bound, const std::string& device, const Log& log) {
  const Program& program = bound.schedule().program;
  std::map<std::string_view, size_t> counts;
  for (const StepId step : program.steps.ids()) {
    if (bound.device_of(step) != device) ++counts[program.kernel_name(step)];
  }
  if (counts.empty()) return;
  std::string steps;
  for (const auto& [kernel, count] : counts)
    steps += fmt::format("{}{} {}", steps.empty() ? "" : ", ", count, kernel);

  const std::lock_guard lock(mutex_);
  if (!logged_.insert(steps).second) return;
  new_.push_back(
      fmt::format("{} has no kernel for these steps, so the CPU computes them: {}; `inspect` names the nodes",
                  device, steps));
  log.write(LogLevel::kWarning, "{}", new_.back());
}

std::vector<std::string> CpuNotices::take_new() {
  const std::lock_guard lock(mutex_);
  return std::exchange(new_, {});
}

}  // namespace cuelight
