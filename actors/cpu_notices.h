#pragma once

#include <mutex>
#include <set>

#include "cuelight/actors/log.h"
#include "cuelight/devices/device.h"

namespace cuelight {

// The warnings that a model's device has left steps to the CPU. Safe from any thread.
class CpuNotices {
 public:
  // Logs one, unless an earlier schedule gave the same.
  void announce(const BoundSchedule& bound, const std::string& device, const Log& log);
  // Those that this has not given yet, for a worker's client.
  std::vector<std::string> take_new();

 private:
  std::mutex mutex_;
  std::set<std::string> logged_;
  std::vector<std::string> new_;
};

}  // namespace cuelight
