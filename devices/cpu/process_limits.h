#pragma once

#include <filesystem>
#include <optional>

namespace cuelight::cpu {

// The tightest limit of this process's cgroups and of all above them, in versions 1 and 2. `root` stands for
// "/". Cores are rounded up.
std::optional<int> cgroup_cpu_limit(const std::filesystem::path& root);
std::optional<size_t> cgroup_memory_limit(const std::filesystem::path& root);
// By the affinity mask and the cgroup quota.
int usable_cores();

}  // namespace cuelight::cpu
