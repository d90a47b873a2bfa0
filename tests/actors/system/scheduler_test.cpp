#include "cuelight/actors/system/scheduler.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/actors/system/actor.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {
namespace {

// Passes one frame on, or calls `arrive` if it is the last, and quits.
class Forwarder final : public Actor {
 public:
  Forwarder(ActorRef next, std::function<void()> arrive)
      : next_(std::move(next)), arrive_(std::move(arrive)) {}

  void receive(const Frame& frame) override {
    next_ ? send(next_, frame) : arrive_();
    quit();
  }

 private:
  ActorRef next_;
  std::function<void()> arrive_;
};

ActorRef five_hops(ActorSystem& system, const std::function<void()>& arrive) {
  ActorRef first;
  for (int hop = 0; hop < 5; ++hop) first = system.spawn(std::make_unique<Forwarder>(first, arrive));
  return first;
}

TEST(Scheduler, ALentThreadResumesTheActorsThatItWakes) {
  ActorSystem system;
  std::thread::id arrived_on;
  system.scheduler().lend(
      RunId{1}, [&] { five_hops(system, [&] { arrived_on = std::this_thread::get_id(); }).send({}); });
  EXPECT_EQ(arrived_on, std::this_thread::get_id());
}

TEST(Scheduler, TheBackgroundThreadTakesOtherMessages) {
  std::promise<std::thread::id> arrived_on;
  ActorSystem system;
  five_hops(system, [&] { arrived_on.set_value(std::this_thread::get_id()); }).send({});
  EXPECT_NE(arrived_on.get_future().get(), std::this_thread::get_id());
}

TEST(Scheduler, WorkOnALentThreadMayWaitForTheModelsThatItTellsOfFreedMemory) {
  std::promise<void> arrived;
  ActorSystem system;
  WaitingRuns waiting;
  waiting.add(five_hops(system, [&] { arrived.set_value(); }), RunId{2});
  std::optional<std::future_status> waited;
  const auto work = [&] {
    waiting.wake_all();
    waited = arrived.get_future().wait_for(std::chrono::seconds(60));
  };
  system.scheduler().lend(RunId{1}, [&] { system.scheduler().compile(RunId{1}, work); });
  EXPECT_EQ(waited, std::future_status::ready);
}

TEST(Scheduler, ACallerDoesOnlyTheWorkOfItsOwnRunAndOnlyAfterItsActors) {
  std::promise<std::thread::id> other_ran_on;
  ActorSystem system;
  std::string order;
  const auto offer = [&] {
    system.scheduler().compile(RunId{2}, [&] { other_ran_on.set_value(std::this_thread::get_id()); });
    system.scheduler().compile(RunId{1}, [&] { order += "work "; });
    five_hops(system, [&] { order += "actors "; }).send({});
  };
  system.scheduler().lend(RunId{1}, [&] { five_hops(system, offer).send({}); });
  EXPECT_EQ(order, "actors work ");
  EXPECT_NE(other_ran_on.get_future().get(), std::this_thread::get_id());
}

}  // namespace
}  // namespace cuelight
