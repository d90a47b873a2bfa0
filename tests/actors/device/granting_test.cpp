// The device actor's two queues, with no actor around them.

#include <gmock/gmock.h>

#include "cuelight/actors/device/core_queue.h"
#include "cuelight/actors/device/stream_allocator.h"

namespace cuelight {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

void ask(CoreQueue& queue, uint64_t run, int cores, int priority = 0, uint32_t launch = 0,
         size_t streams = 1) {
  queue.arrive({.run = RunId{run},
                .launch = LaunchId{launch},
                .cores = cores,
                .priority = priority,
                .stream_count = streams,
                .streams = {ActorRef()}});
}

std::vector<uint64_t> started(CoreQueue& queue) {
  std::vector<uint64_t> runs;
  while (const CoreQueue::Ticket* ticket = queue.start_next())
    runs.push_back(static_cast<uint64_t>(ticket->run));
  return runs;
}

TEST(CoreQueue, OfTheLaunchesThatFitTheHighestStartsFirst) {
  CoreQueue queue(4);
  ask(queue, 1, 1);
  EXPECT_THAT(started(queue), ElementsAre(1));
  ask(queue, 2, 2, 0);
  ask(queue, 3, 2, 5);
  ask(queue, 4, 4, 9);
  ask(queue, 5, 1, -1);
  EXPECT_THAT(started(queue), ElementsAre(3, 5));
  for (const uint64_t run : {1, 3, 5}) queue.end(RunId{run}, {});
  EXPECT_THAT(started(queue), ElementsAre(4));
}

TEST(CoreQueue, ARunOvertakesOnlyYoungerOnesWithMoreToDo) {
  CoreQueue queue(4);
  for (const auto& [run, left] : {std::pair(2, 1.0), {3, 9.0}, {4, 9.0}, {1, 5.0}})
    queue.arrive({.run = static_cast<RunId>(run), .streams = {ActorRef()}, .nanoseconds_left = left});
  EXPECT_THAT(started(queue), ElementsAre(2, 1, 3, 4));
}

TEST(CoreQueue, ALaunchOnTwoStreamsWaitsForBoth) {
  CoreQueue queue(1);
  ask(queue, 1, 1, 0, 0, 2);
  EXPECT_THAT(started(queue), IsEmpty());
  ask(queue, 1, 1, 0, 0, 2);
  EXPECT_THAT(started(queue), ElementsAre(1));
}

TEST(CoreQueue, AWideLaunchIsNotOvertakenForEverButHoldsBackNoRunThatHasCores) {
  CoreQueue queue(2);
  ask(queue, 1, 1);
  started(queue);
  ask(queue, 2, 2);
  for (int time = 0; time < CoreQueue::kMostTimesOvertaken; ++time) {
    ask(queue, 3, 1);
    ASSERT_THAT(started(queue), ElementsAre(3));
    queue.end(RunId{3}, {});
  }
  ask(queue, 3, 1);
  ask(queue, 1, 1, 0, 1);
  EXPECT_THAT(started(queue), ElementsAre(1));
  queue.end(RunId{1}, LaunchId{0});
  queue.end(RunId{1}, LaunchId{1});
  EXPECT_THAT(started(queue), ElementsAre(2));
}

class Leases : public testing::Test {
 protected:
  static constexpr uint64_t kOwnStream = 4;

  Leases() {
    allocator_.open_pool(StreamAllocator::kDevicePool, 4, 10);
    allocator_.open_pool(kOwnStream, 1, 0);
  }

  // "run: stream ids"
  std::vector<std::string> granted() {
    std::vector<std::string> grants;
    while (const StreamAllocator::Grant* grant = allocator_.grant_next()) {
      std::string& text =
          grants.emplace_back(std::to_string(static_cast<uint64_t>(grant->request.run)) + ":");
      for (const uint64_t id : grant->stream_ids) text += " " + std::to_string(id);
    }
    return grants;
  }

  StreamAllocator allocator_{4, [](uint64_t) { return ActorRef(); }};
};

TEST_F(Leases, ARunGetsAllOrNothingAndIsNotOvertaken) {
  allocator_.add({.run = RunId{1}, .streams = 2});
  allocator_.add({.run = RunId{2}, .streams = 3});
  allocator_.add({.run = RunId{3}, .streams = 1});
  EXPECT_THAT(granted(), ElementsAre("1: 0 1"));
  allocator_.add({.run = RunId{4}, .streams = 1, .priority = 1});
  EXPECT_THAT(granted(), ElementsAre("4: 2"));
  allocator_.release(RunId{1});
  EXPECT_THAT(granted(), ElementsAre("2: 0 1 3"));
  EXPECT_THAT(allocator_.withdraw(RunId{3}).value().waited_for, HasSubstr("pool had 0"));
}

TEST_F(Leases, EventsAreLimitedAndComeBackClear) {
  allocator_.add({.run = RunId{1}, .events = 10});
  allocator_.add({.run = RunId{2}, .events = 10});
  for (EventFlag* flag : allocator_.grant_next()->lease->events) *flag = true;
  EXPECT_THAT(granted(), IsEmpty());
  allocator_.release(RunId{1});
  EXPECT_EQ(std::ranges::count(allocator_.grant_next()->lease->events, false,
                               [](EventFlag* flag) { return flag->load(); }),
            10);
}

TEST_F(Leases, TheCallersStreamIsStreamZeroAndKeepsItsRunsInOrder) {
  allocator_.add({.run = RunId{1}, .own_stream = kOwnStream, .streams = 2});
  allocator_.add({.run = RunId{2}, .own_stream = kOwnStream});
  allocator_.add({.run = RunId{3}, .own_stream = kOwnStream, .priority = 9});
  allocator_.add({.run = RunId{4}});
  EXPECT_THAT(granted(), ElementsAre("1: 4 0", "4: 1"));
  allocator_.release(RunId{1});
  EXPECT_THAT(granted(), ElementsAre("2: 4"));
}

TEST_F(Leases, RunsThatWaitInMemoryShareOutTheCores) {
  allocator_.add({.run = RunId{1}, .reserved_cores = 3});
  allocator_.add({.run = RunId{2}, .reserved_cores = 2});
  allocator_.add({.run = RunId{3}, .reserved_cores = 1});
  allocator_.add({.run = RunId{4}});
  EXPECT_THAT(granted(), ElementsAre("1: 0", "4: 1"));
  allocator_.release(RunId{1});
  EXPECT_THAT(granted(), ElementsAre("2: 0", "3: 2"));
}

}  // namespace
}  // namespace cuelight
