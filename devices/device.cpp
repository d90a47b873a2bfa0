#include "cuelight/devices/device.h"

#include "cuelight/devices/cpu/cpu_device.h"

namespace cuelight {

const std::shared_ptr<const ScheduleInfo>& BoundSchedule::info() const {
  std::call_once(info_made_, [this] { info_ = std::make_shared<ScheduleInfo>(schedule_info(schedule_)); });
  return info_;
}

Status Device::restart() {
  Status status = reset();
  ++generation_;
  return status;
}

Result<std::unique_ptr<Device>> open_device(std::string_view name, int cores) {
  if (name == "cpu") return cpu::open(cores);
  return unsupported("there is no device '{}'; this build has 'cpu'", name);
}

}  // namespace cuelight
