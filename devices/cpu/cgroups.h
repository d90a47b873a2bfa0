#pragma once

#include <filesystem>
#include <optional>

// The tightest limits of this process's cgroups and of all above them, in versions 1 and 2. `root` stands for
// "/".

namespace cuelight::cpu {

// In cores, rounded up.
std::optional<int> cgroup_cpu_limit(const std::filesystem::path& root);
std::optional<size_t> cgroup_memory_limit(const std::filesystem::path& root);

}  // namespace cuelight::cpu
