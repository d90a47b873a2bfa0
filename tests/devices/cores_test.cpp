#include "cuelight/devices/cpu/cores.h"

#include <gmock/gmock.h>

#include <latch>

#include "cuelight/devices/cpu/process_limits.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

TEST(Cores, EverySliceRunsOnceWhileTeamsComeAndGo) {
  const auto cores = must(cpu::Cores::create(6));
  const std::atomic<bool> stop = false;
  const auto lead = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int launch = 0; launch < 300; ++launch) {
      cpu::Cores::Team team(*cores, 3);
      for (int step = 0; step < 10; ++step) {
        std::vector<int> runs(random() % 20);
        const cpu::Kernel kernel{.slices = std::ssize(runs),
                                 .run = [&](const cpu::Slice& slice) { ++runs[slice.index]; }};
        team.run({.kernel = &kernel, .stop = &stop}, 1 + static_cast<int>(random() % 3));
        ASSERT_THAT(runs, testing::Each(1));
      }
    }
  };
  const std::jthread other(lead, 1);
  lead(2);
}

TEST(Cores, ATeamsCoresAllWorkAtOnce) {
  constexpr int kCores = 8;
  const auto cores = must(cpu::Cores::create(kCores));
  const std::atomic<bool> stop = false;
  std::latch meeting(kCores);
  const cpu::Kernel kernel{.slices = kCores, .run = [&](const cpu::Slice&) { meeting.arrive_and_wait(); }};
  cpu::Cores::Team(*cores, kCores).run({.kernel = &kernel, .stop = &stop}, kCores);
  EXPECT_TRUE(meeting.try_wait());
}

TEST(CoreCount, FollowsTheTightestCgroupQuota) {
  const ScratchFolder version2;
  EXPECT_EQ(cpu::cgroup_cpu_limit(version2.path()), std::nullopt);
  version2.write("proc/self/cgroup", "0::/pod/box\n");
  version2.write("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu::cgroup_cpu_limit(version2.path()), std::nullopt);
  version2.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu::cgroup_cpu_limit(version2.path()), 3);

  const ScratchFolder version1;
  version1.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n");
  version1.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  version1.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu::cgroup_cpu_limit(version1.path()), 1);
}

TEST(Cgroups, TheMemoryLimitIsTheTightestOfAllGroupsInBothVersions) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/box/task\n0::/pod/box\n");
  root.write("sys/fs/cgroup/pod/box/memory.max", "max\n");
  EXPECT_EQ(cpu::cgroup_memory_limit(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/pod/memory.max", "9000\n");
  EXPECT_EQ(cpu::cgroup_memory_limit(root.path()), 9000);
  root.write("sys/fs/cgroup/memory/docker/memory.limit_in_bytes", "8000\n");
  EXPECT_EQ(cpu::cgroup_memory_limit(root.path()), 8000);
  root.write("sys/fs/cgroup/memory/memory.stat", "cache 1\nhierarchical_memory_limit 7000\n");
  EXPECT_EQ(cpu::cgroup_memory_limit(root.path()), 7000);
  // A container's mount begins at its own group, and may be anywhere.
  root.write("proc/self/mountinfo", "30 25 0:26 /docker/box /groups rw shared:9 - cgroup cgroup rw,memory\n");
  root.write("groups/task/memory.limit_in_bytes", "6000\n");
  EXPECT_EQ(cpu::cgroup_memory_limit(root.path()), 6000);
}

}  // namespace
}  // namespace cuelight::test
