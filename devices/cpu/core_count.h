#pragma once

namespace cuelight::cpu {

// By the affinity mask and the cgroup quota.
int usable_cores();

}  // namespace cuelight::cpu
