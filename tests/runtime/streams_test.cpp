#include <gmock/gmock.h>

#include <set>

#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/plan/verify.h"
#include "cuelight/runtime/support/file.h"
#include "runtime/schedules.h"
#include "support/random_graph.h"
#include "support/scratch_folder.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Action = ScheduleOptions::StrictCheck::Action;

// Blocks of `branches` chains, named "b<branch>_<step>", that fork from one tensor and join in a sum.
Plan forks(int branches, int length, int64_t elements, ScheduleOptions options = {}, int blocks = 1) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {elements});
  for (int block = 0; block < blocks; ++block) {
    std::vector<ValueId> ends(branches, x);
    // Level by level, which hides from a greedy scheduler how long the branches are.
    for (int step = 0; step < length; ++step) {
      for (int branch = 0; branch < branches; ++branch) {
        ends[branch] = builder.node("Sin", {ends[branch]}, {}, fmt::format("b{}_{}", branch, step));
      }
    }
    x = builder.node("Sum", ends, {}, "join");
  }
  Plan plan = builder.plan({x});
  plan.options.schedule = std::move(options);
  return plan;
}

// "name: step step" for each launch.
std::vector<std::string> launches_of(const Schedule& schedule) {
  std::vector<std::string> texts;
  for (const Launch& launch : schedule.wiring.launches) {
    std::string& text = texts.emplace_back(launch.name + ":");
    for (const StepId step : launch.steps) text += " " + std::to_string(index_of(step));
  }
  return texts;
}

// For each step, all that must end before it, by following every stream and wait.
std::vector<std::set<StepId>> ancestors_of(const Placement& placement) {
  std::vector<std::set<StepId>> ancestors;
  for (const StepId step : placement.tasks.ids()) {
    std::set<StepId> found;
    for (const StepId earlier : IdRange<StepId>{index_of(step)}) {
      const Task& task = placement.tasks[step];
      if (placement.tasks[earlier].stream != task.stream && !std::ranges::count(task.waits, earlier))
        continue;
      found.insert(earlier);
      found.insert(ancestors[index_of(earlier)].begin(), ancestors[index_of(earlier)].end());
    }
    ancestors.push_back(std::move(found));
  }
  return ancestors;
}

// Every pair of steps that touch the same bytes, one of them writing, is ordered.
bool is_free_of_races(const Program& program, const Placement& placement) {
  const auto ancestors = ancestors_of(placement);
  const auto overlap = [&](BufferId a, BufferId b) {
    return a == b || (program.buffers[a].home == Buffer::Home::kArena &&
                      program.buffers[b].home == Buffer::Home::kArena &&
                      placement.offsets[a] < placement.offsets[b] + program.buffers[b].bytes &&
                      placement.offsets[b] < placement.offsets[a] + program.buffers[a].bytes);
  };
  for (const StepId writer : program.steps.ids()) {
    const BufferId written = program.buffer_of(program.steps[writer].outputs[0]);
    for (const StepId user : program.steps.ids()) {
      std::vector<SlotId> operands = program.steps[user].inputs;
      operands.push_back(program.steps[user].outputs[0]);
      for (const SlotId slot : operands) {
        if (slot == kNoSlot || !overlap(written, program.buffer_of(slot))) continue;
        const BufferId used = program.buffer_of(slot);
        const bool is_before = ancestors[index_of(writer)].contains(user);
        const bool is_after = ancestors[index_of(user)].contains(writer);
        if (used == written ? user != writer && !is_after
                            : program.buffers[used].writer <= writer && !is_before)
          return false;
      }
    }
  }
  return true;
}

Schedule random_schedule(unsigned seed) {
  Plan plan = random_graph(seed, 30, 2, 8).plan;
  plan.options.schedule.streams = 2 + static_cast<int>(seed % 7);
  return must(schedule_of(plan));
}

TEST(Streams, NarrowBranchesRunSideBySideAndStayWhole) {
  const Schedule schedule = must(schedule_of(forks(4, 50, 8192), 2));
  ASSERT_EQ(schedule.placement.stream_count, 2U);
  std::vector<uint32_t> streams;
  for (const Task& task : schedule.placement.tasks) streams.push_back(index_of(task.stream));
  EXPECT_TRUE(std::equal(streams.begin() + 4, streams.end() - 1, streams.begin()));
  EXPECT_EQ(streams[0] + streams[1] + streams[2] + streams[3], 2U);
  EXPECT_EQ(schedule.wiring.events.size(), 1U);  // The other branch on that stream is implied.
}

TEST(Streams, ChainsWideBranchesAndTinyOnesStayOnOne) {
  EXPECT_EQ(must(schedule_of(forks(1, 50, 8192, {.streams = 8}), 8)).placement.stream_count, 1U);
  EXPECT_EQ(must(schedule_of(forks(4, 50, 65536), 2)).placement.stream_count, 1U);
  EXPECT_EQ(must(schedule_of(forks(4, 5, 16), 2)).placement.stream_count, 1U);
  EXPECT_EQ(must(schedule_of(forks(4, 5, 16, {.streams = 3}), 1)).placement.stream_count, 3U);
}

TEST(Streams, AreFewerWhereThePoolIsSmall) {
  const Plan plan = forks(6, 2, 16, {.streams = 8});
  EXPECT_EQ(must(schedule_of(plan)).placement.stream_count, 6U);
  EXPECT_EQ(must(schedule_of(plan, 2, {.streams = 4})).placement.stream_count, 4U);
  EXPECT_EQ(must(schedule_of(plan, 2, {.events = 2})).placement.stream_count, 3U);
}

TEST(Streams, TheArenaDoesNotGrowWithTheNumberOfForks) {
  const auto arena = [](int blocks) {
    const Placement placement = must(schedule_of(forks(3, 3, 1024, {.streams = 3}, blocks))).placement;
    EXPECT_EQ(placement.stream_count, 3U);
    return placement.arena_bytes;
  };
  EXPECT_EQ(arena(40), arena(4));
}

TEST(Streams, OneThatOnlyFeedsAnotherDoesNotGrowTheArena) {
  const auto ladder = [](int rungs) {
    GraphBuilder builder;
    ValueId feeder = builder.input("x", {65536});
    ValueId reader = feeder;
    for (int rung = 0; rung < rungs; ++rung) {
      feeder = builder.node("Tanh", {feeder});
      reader = builder.node("Max", {reader, feeder});
    }
    Plan plan = builder.plan({reader});
    plan.options.schedule.streams = 2;
    return must(schedule_of(plan));
  };
  const Schedule tall = ladder(400);
  EXPECT_EQ(tall.placement.stream_count, 2U);
  EXPECT_LT(tall.placement.arena_bytes, 10U << 20);
}

TEST(CoreLimits, AlsoHoldForTheStepsThatMoveANodesData) {
  GraphBuilder builder;
  Plan plan = builder.plan({builder.node(
      "Conv", {builder.input("x", {1, 4, 200, 200}), builder.constant(random_floats({4, 4, 1, 1}, 1))})});
  EXPECT_EQ(must(schedule_of(plan, 4)).wiring.launches.front().cores, 4);
  plan.options.schedule.core_limits = {{"Conv", 1}};
  EXPECT_EQ(must(schedule_of(plan, 4)).wiring.launches.front().cores, 1);
}

TEST(Events, RandomSchedulesHaveNoRaceAndNeedEveryWait) {
  size_t waits = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Schedule schedule = random_schedule(seed);
    ASSERT_TRUE(is_free_of_races(schedule.program, schedule.placement)) << seed;
    for (const StepId step : schedule.placement.tasks.ids()) {
      for (const StepId awaited : schedule.placement.tasks[step].waits) {
        Placement without = schedule.placement;
        std::erase(without.tasks[step].waits, awaited);
        EXPECT_FALSE(ancestors_of(without)[index_of(step)].contains(awaited)) << seed;
        EXPECT_FALSE(verify(schedule.program, without)) << seed;
        ++waits;
      }
    }
  }
  EXPECT_GT(waits, 200U);
}

TEST(Verifier, AgreesWithAPairwiseSearchOnMovedTensors) {
  std::array<int, 2> verdicts{};
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Schedule schedule = random_schedule(seed);
    std::mt19937 random(seed);
    for (int trial = 0; trial < 20; ++trial) {
      Placement moved = schedule.placement;
      moved.offsets[static_cast<BufferId>(random() % moved.offsets.size())] =
          random() % (moved.arena_bytes / 64) * 64;
      const bool is_safe = is_free_of_races(schedule.program, moved);
      EXPECT_EQ(verify(schedule.program, moved).has_value(), is_safe) << seed;
      ++verdicts[is_safe];
    }
  }
  EXPECT_THAT(verdicts, testing::Each(testing::Gt(50)));
}

Result<Schedule> through_a_file(Plan plan, const std::function<void(Placement&)>& change) {
  plan.schedules = {store(must(schedule_of(plan, 1)))};
  change(plan.schedules[0].placement);
  const ScratchFolder folder;
  must(write_plan(folder / "plan", plan));
  return schedule_of(must(read_plan({must(read_file(folder / "plan"))})), 1);
}

TEST(Verifier, RefusesAPlanThatLacksAWaitOrCanDeadlock) {
  const Plan plan = forks(2, 1, 16, {.streams = 2});
  EXPECT_EQ(must(through_a_file(plan, [](Placement&) {})).wiring.events.size(), 1U);
  EXPECT_EQ(error_of(through_a_file(plan, [](Placement& p) { p.tasks.back().waits.clear(); })),
            "the plan's schedule is unsafe: node 'join' (Sum) can run before node 'b1_0' (Sin) has written "
            "its input");
  const auto fuse_the_wait = [](Placement& p) {
    p.tasks.back().launch = p.tasks.front().launch;
    p.origins.pop_back();
  };
  EXPECT_THAT(error_of(through_a_file(plan, fuse_the_wait)), HasSubstr("can deadlock"));
}

TEST(Scopes, AWaitStaysInMemoryOnlyIfItsProducerFitsBeside) {
  const Plan plan = forks(2, 2, 16, {.streams = 2});
  const Schedule wide = must(schedule_of(plan, 8));
  EXPECT_THAT(launches_of(wide), ElementsAre("auto_stream0: 0 2 4", "auto_stream1: 1 3"));
  EXPECT_EQ(wide.wiring.reserved_cores, 2);
  const Schedule tight = must(schedule_of(plan, 1));
  EXPECT_THAT(launches_of(tight),
              ElementsAre("auto_stream0_split_-1_3: 0 2", "auto_stream1: 1 3", "auto_stream0_split_3_5: 4"));
  EXPECT_EQ(tight.placement.origins.back().cut, Cut::kDeadlock);
  EXPECT_EQ(tight.wiring.reserved_cores, 0);
}

TEST(Scopes, AutomaticOnesAreCutForLengthAndCanBeOff) {
  EXPECT_THAT(launches_of(must(schedule_of(forks(1, 2, 16, {.super_kernels = false})))),
              ElementsAre(": 0", ": 1", ": 2"));
  const Schedule lengthy = must(schedule_of(forks(1, 40, 1 << 20), 1));
  EXPECT_EQ(lengthy.placement.origins.size(), 4U);  // 0.42 ms a step.
  EXPECT_EQ(lengthy.placement.origins.back().cut, Cut::kLength);
}

TEST(Scopes, NarrowStepsLeaveTheirCoresToOtherStreams) {
  const ScheduleOptions options{.streams = 2, .core_limits = {{"b._1", 1}}};
  const Schedule schedule = must(schedule_of(forks(2, 2, 65536, options), 4));
  EXPECT_EQ(schedule.wiring.launches[schedule.placement.tasks[StepId{0}].launch].cores, 4);
  EXPECT_EQ(schedule.wiring.launches[schedule.placement.tasks[StepId{2}].launch].cores, 1);
  EXPECT_EQ(schedule.placement.origins[schedule.placement.tasks[StepId{2}].launch].cut, Cut::kWidth);
}

TEST(Scopes, AnObstacleCutsBypassesOrAborts) {
  const auto with = [](std::vector<ScheduleOptions::StrictCheck> checks) {
    return schedule_of(
        forks(1, 7, 16,
              {.super_kernels = false, .scopes = {{"s", "_[01346]"}}, .strict_checks = std::move(checks)}));
  };
  EXPECT_THAT(launches_of(must(with({}))),
              ElementsAre("s_split_-1_2: 0 1", ": 2", "s_split_2_5: 3 4", ": 5", "s_split_5_7: 6", ": 7"));
  EXPECT_THAT(error_of(with({{"", Action::kAbort}})), HasSubstr("node 'b0_2' (Sin) is not in it"));
  const Schedule bypassed = must(with({{"s", Action::kBypass}, {"", Action::kAbort}}));
  EXPECT_EQ(bypassed.wiring.launches.size(), 8U);
  EXPECT_EQ(bypassed.placement.origins.front().cut, Cut::kBypass);
}

TEST(Scopes, ALabelledOneSpansStreams) {
  const Schedule schedule = must(schedule_of(forks(2, 3, 16, {.streams = 2, .scopes = {{"middle", "_1"}}})));
  const Launch& launch = schedule.wiring.launches[schedule.placement.tasks[StepId{2}].launch];
  EXPECT_THAT(launch.steps, ElementsAre(StepId{2}, StepId{3}));
  EXPECT_THAT(launch.streams, ElementsAre(StreamId{0}, StreamId{1}));
}

TEST(ResolvedOptions, NameWhatIsWrong) {
  const std::vector<std::pair<ScheduleOptions, std::string>> cases = {
      {{.streams = 65}, "65 streams"},
      {{.scopes = {{"s", "("}}}, "not a regular expression"},
      {{.scopes = {{"s", "jion"}}}, "matches no node; did you mean 'join'"},
      {{.scopes = {{"auto_stream0", "b"}}}, "kept for the automatic"},
      {{.scopes = {{"", "b"}}}, "needs a name"},
      {{.scopes = {{"s", "b0"}, {"t", "_0"}}}, "node 'b0_0' (Sin) is in scope 's' too"},
      {{.strict_checks = {{"s"}}}, "no scope has that name"},
      {{.core_limits = {{"b", 0}}}, "too few"}};
  for (const auto& [options, message] : cases)
    EXPECT_THAT(error_of(schedule_of(forks(2, 2, 16, options))), HasSubstr(message));
}

}  // namespace
}  // namespace cuelight::test
