#include "cuelight/actors/model/run_queue.h"

#include <gmock/gmock.h>

namespace cuelight::test {
namespace {

TEST(RunQueue, RunsThatArePutBackWaitByPriorityAndThenArrival) {
  RunQueue queue([](RunQueue::Clock::time_point, const Frame&) {});
  const auto add = [&](RunId id, int priority) {
    const Frame frame = make_frame(id, [&](auto out) { out.initSubmit().setPriority(priority); });
    queue.add(id, FrameReader(frame).message().getSubmit(), std::make_shared<Request>());
  };
  add(RunId{6}, 0);
  add(RunId{5}, 0);
  ASSERT_EQ(queue.admit()->id, RunId{6});
  ASSERT_EQ(queue.admit()->id, RunId{5});
  add(RunId{1}, 0);
  add(RunId{9}, 1);
  queue.put_back(RunId{5});
  queue.put_back(RunId{6});
  EXPECT_THAT(queue.waiting(), testing::ElementsAre(RunId{9}, RunId{6}, RunId{5}, RunId{1}));
}

}  // namespace
}  // namespace cuelight::test
