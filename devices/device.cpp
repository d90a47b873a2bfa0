#include "cuelight/devices/device.h"

#include <unistd.h>

#include "cuelight/devices/cpu/cpu_device.h"
#include "cuelight/devices/cpu/process_limits.h"
#include "cuelight/devices/cuda/cuda_device.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

const std::shared_ptr<const ScheduleInfo>& BoundSchedule::info() const {
  std::call_once(info_made_, [this] {
    ScheduleInfo info = schedule_info(schedule_);
    info.work_bytes = arena_bytes();
    for (const StepId step : schedule_.program.steps.ids())
      info.steps[index_of(step)].device = device_of(step);
    info_ = std::make_shared<ScheduleInfo>(std::move(info));
  });
  return info_;
}

size_t Device::memory_bytes() const {
  const size_t machine = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return std::min(machine, cpu::cgroup_memory_limit("/").value_or(machine));
}

Status Device::restart() {
  Status status = reset();
  ++generation_;
  return status;
}

Result<std::unique_ptr<Device>> open_device(std::string_view name, int cores) {
  if (name == "cpu") return cpu::open(cores);
  const std::string_view kind = name.substr(0, name.find(':'));
  const std::string_view digits = kind == name ? "0" : name.substr(kind.size() + 1);
  const int number = parse_integer<int>(digits).value_or(-1);
  // The kind becomes part of a file's name.
  const bool is_word =
      !kind.empty() && std::ranges::all_of(kind, [](char c) { return c >= 'a' && c <= 'z'; });
  if (!is_word || kind == "cpu" || number < 0)
    return unsupported("there is no device '{}'; there are 'cpu' and 'cuda:N'", printable(name));
  return cuda::open(kind, number, cores);
}

}  // namespace cuelight
