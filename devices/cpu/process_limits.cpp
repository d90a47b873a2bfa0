#include "cuelight/devices/cpu/process_limits.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace cuelight::cpu {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& list, const std::string& word) {
  return ("," + list + ",").find("," + word + ",") != std::string::npos;
}

// A mount shows a hierarchy from the group `top` down.
struct CgroupMount {
  fs::path top;
  fs::path folder;
};

// Of version 2 if `controllers` is empty.
std::vector<CgroupMount> mounts_of(const fs::path& root, const std::string& controllers,
                                   const std::string& wanted) {
  std::vector<CgroupMount> mounts{{"/", root / "sys/fs/cgroup" / controllers}};
  std::ifstream table(root / "proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string skipped, top, folder, type, options;
    fields >> skipped >> skipped >> skipped >> top >> folder;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (controllers.empty() ? type == "cgroup2" : type == "cgroup" && lists(options, wanted))
      mounts.push_back({top, root / fs::path(folder).relative_path()});
  }
  return mounts;
}

// A container may see only the top of its path, so some may be missing.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && !lists(controllers, controller)) continue;
    for (const CgroupMount& mount : mounts_of(root, controllers, controller)) {
      const fs::path below = fs::path(group).lexically_relative(mount.top);
      if (below.empty() || *below.begin() == "..") continue;
      folders.push_back(mount.folder);
      for (const fs::path& part : below) folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Version 2 has "<quota> <period>" in one file and version 1 a file for each. No limit is "max" or -1.
std::optional<int> quota_in(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

std::optional<int> cgroup_cpu_limit(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    if (const std::optional<int> quota = quota_in(folder))
      tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::optional<size_t> cgroup_memory_limit(const fs::path& root) {
  std::optional<size_t> tightest;
  const auto note = [&](size_t limit) { tightest = std::min(limit, tightest.value_or(limit)); };
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    // Past memory.high a process is all but stopped. Without a limit, version 2 says "max".
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (size_t limit = 0; std::ifstream(folder / name) >> limit) note(limit);
    }
    // Version 1 also tells of the groups above those that a container sees.
    std::ifstream statistics(folder / "memory.stat");
    std::string name;
    for (size_t value = 0; statistics >> name >> value;) {
      if (name == "hierarchical_memory_limit") note(value);
    }
  }
  return tightest;
}

int usable_cores() {
  std::array<cpu_set_t, 8> mask{};  // Linux has at most 8,192 CPUs.
  const bool known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const int allowed = known ? CPU_COUNT_S(sizeof mask, mask.data()) : 1;
  return std::min(allowed, cgroup_cpu_limit("/").value_or(allowed));
}

}  // namespace cuelight::cpu
