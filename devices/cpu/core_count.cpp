#include "cuelight/devices/cpu/core_count.h"

#include <sched.h>

#include <algorithm>
#include <array>

#include "cuelight/devices/cpu/cgroups.h"

namespace cuelight::cpu {

int usable_cores() {
  std::array<cpu_set_t, 8> mask{};  // Linux has at most 8,192 CPUs.
  const bool known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const int allowed = known ? CPU_COUNT_S(sizeof mask, mask.data()) : 1;
  return std::min(allowed, cgroup_cpu_limit("/").value_or(allowed));
}

}  // namespace cuelight::cpu
