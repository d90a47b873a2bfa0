#pragma once

#include <map>
#include <mutex>
#include <set>

#include "cuelight/actors/system/log.h"
#include "cuelight/devices/device.h"

namespace cuelight {

// The warnings that a model's device leaves steps or nodes to the CPU. Safe from any thread.
class FallbackWarnings {
 public:
  // These log one, unless it has been given before.
  void warn(const BoundSchedule& bound, const std::string& device, const Log& log);
  void warn(std::span<const NodeName> between_stages, const std::string& device, const Log& log);
  // Those that this has not given yet, for a worker's client.
  std::vector<std::string> take_new();

 private:
  using Counts = std::map<std::string_view, size_t>;
  void log_once(const std::string& what, const Counts& counts, const Log& log);

  std::mutex mutex_;
  std::set<std::string> logged_;
  std::vector<std::string> new_;
};

}  // namespace cuelight
