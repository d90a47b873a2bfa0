#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <thread>

#include "actors/support/loading.h"
#include "actors/support/recording_subscriber.h"
#include "support/random_graph.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Plan negations(int64_t elements, int length) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {elements});
  for (int step = 0; step < length; ++step) x = builder.node("Neg", {x});
  return builder.plan({x});
}

int64_t anonymous_kilobytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:") status >> kilobytes;
  }
  return kilobytes;
}

TEST(Subscribers, SeeEveryNodeOnceAfterItsInputsAndChangeNoBit) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    const RandomGraph graph = random_graph(seed, 30, 6, 16);
    const Runtime runtime =
        runtime_with(3, {.seed = seed % 2 ? std::optional<uint64_t>(seed) : std::nullopt});
    const Model model = load(runtime, graph.plan, {.schedule = {.streams = 1 + seed % 4}});
    const std::vector<Tensor> unobserved = must(run(model, graph.input));
    const auto subscriber =
        std::make_shared<RecordingSubscriber>(Interest{.scan = Interest::Scan::kNodes, .timeline = true});
    const Subscription subscription = must(model.attach(subscriber));
    EXPECT_TRUE(std::ranges::equal(must(run(model, graph.input)), unobserved, same_bits));
    must(subscription.flush());

    std::map<ValueId, Tensor> seen = {{subscriber->graph->inputs[0].value, graph.input}};
    for (const NodeReport& report : subscriber->nodes) {
      EXPECT_FALSE(report.inputs.empty());
      for (const Operand& input : report.inputs)
        EXPECT_TRUE(input.is_constant || same_bits(input.tensor, seen.at(input.value)));
      EXPECT_TRUE(seen.emplace(report.outputs.at(0).value, report.outputs[0].tensor).second);
    }
    EXPECT_EQ(subscriber->nodes.size(), 30U);
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      EXPECT_TRUE(same_bits(seen.at(subscriber->graph->outputs[index].value), unobserved[index]));
    }
    EXPECT_EQ(subscriber->runs.at(0).parts.at(0).timeline.size(),
              must(model.describe(std::vector<NamedTensor>{{"", graph.input}})).steps.size());
  }
}

TEST(Subscribers, SeeFusedAwayViewedAndFoldedTensorsInOnnxLayout) {
  GraphBuilder builder;
  const ValueId conv = builder.node(
      "Conv", {builder.input("x", {1, 2, 1, 2}), builder.constant(floats({2, 2, 1, 1}, {1, 0, 0, -1}))}, {},
      "conv");
  const ValueId relu = builder.node("Relu", {conv}, {}, "relu");
  const ValueId flat = builder.node("Flatten", {relu}, {}, "flat");
  const Model model = load(runtime_with(1), builder.plan({flat, builder.node("Shape", {relu}, {}, "shape")}));
  const auto subscriber = std::make_shared<RecordingSubscriber>();
  const Subscription subscription = must(model.attach(subscriber));
  must(run(model, floats({1, 2, 1, 2}, {1, 2, 3, -4})));
  must(subscription.detach());
  ASSERT_THAT(subscriber->names(), ElementsAre("shape", "conv", "relu", "flat"));
  EXPECT_THAT(subscriber->nodes[0].inputs, IsEmpty());
  EXPECT_THAT(values_of<float>(subscriber->nodes[1].outputs[0].tensor), ElementsAre(1, 2, -3, 4));
  EXPECT_TRUE(same_bits(subscriber->nodes[3].outputs[0].tensor, floats({1, 4}, {1, 2, 0, 4})));
}

TEST(Subscribers, ComeAndGoBetweenRunsAndCountTheirOwn) {
  const Model model = load(runtime_with(1), negations(1, 1));
  const auto early = std::make_shared<RecordingSubscriber>(Interest{.runs = {{1, 2}}});
  const auto late = std::make_shared<RecordingSubscriber>();
  const Subscription first = must(model.attach(early));
  must(run(model, floats({1}, {0})));
  must(run(model, floats({1}, {1})));
  {
    const Subscription second = must(model.attach(late));
    must(run(model, floats({1}, {2})));
  }
  must(run(model, floats({1}, {3})));
  must(first.detach());
  must(first.detach());
  must(run(model, floats({1}, {4})));
  EXPECT_EQ(early->runs.size(), 4U);
  ASSERT_EQ(early->nodes.size(), 2U);
  EXPECT_EQ(early->nodes[1].run, 2U);
  ASSERT_EQ(late->nodes.size(), 1U);
  EXPECT_EQ(late->nodes[0].run, 0U);
  EXPECT_EQ(late->nodes[0].outputs[0].tensor.as_double(0), -2);
  EXPECT_EQ(early->detaches + late->detaches, 2);
}

TEST(Subscribers, AWatchedTensorIsReadOnlyWhileItIsLive) {
  GraphBuilder builder;
  const ValueId kept = builder.node("Neg", {builder.input("x", {2})});
  const ValueId sum = builder.node("Add", {builder.node("Abs", {kept}), kept});
  const Model model =
      load(runtime_with(1), builder.plan({builder.node("Neg", {builder.node("Neg", {sum})})}));
  Interest interest;
  for (const NodeId node : IdRange<NodeId>{5}) interest.nodes[node].watched = {kept};
  const auto subscriber = std::make_shared<RecordingSubscriber>(interest, false);
  const Subscription subscription = must(model.attach(subscriber));
  must(run(model, floats({2}, {1, 2})));
  must(subscription.flush());
  std::vector<size_t> counts;
  for (const NodeReport& report : subscriber->nodes) counts.push_back(report.watched.size());
  ASSERT_THAT(counts, ElementsAre(0, 1, 1, 0, 0));
  EXPECT_THAT(values_of<float>(subscriber->nodes[2].watched[0].tensor), ElementsAre(-1, -2));
}

TEST(Subscribers, OneThatFailsOrThrowsIsReportedAndTheRunFinishes) {
  const Model model = load(runtime_with(1), negations(1, 4));
  const auto failing = std::make_shared<RecordingSubscriber>();
  const auto throwing = std::make_shared<RecordingSubscriber>();
  const auto sound = std::make_shared<RecordingSubscriber>();
  failing->on_node = [](const NodeReport&) -> Status { return unavailable("the disk is full"); };
  throwing->on_node = [](const NodeReport&) -> Status { throw std::runtime_error("a bug"); };
  const std::vector subscriptions = {must(model.attach(failing)), must(model.attach(throwing)),
                                     must(model.attach(sound))};
  EXPECT_THAT(values_of<float>(must(run(model, floats({1}, {3})))[0]), ElementsAre(3));
  EXPECT_EQ(error_of(subscriptions[0].detach()), "the disk is full");
  EXPECT_EQ(error_of(subscriptions[1].detach()), "a bug");
  must(subscriptions[2].detach());
  EXPECT_EQ(sound->nodes.size(), 4U);
  EXPECT_THAT(failing->runs, IsEmpty());
  EXPECT_EQ(failing->detaches, 1);
}

TEST(Subscribers, ASlowOneLosesNothingAndCostsLittleMemory) {
  constexpr int64_t kElements = 1 << 20;  // 4 MiB a tensor, so 2 GiB in 512 reports.
  const Model model = load(runtime_with(2), negations(kElements, 1 << 9));
  const Tensor x = random_floats({kElements}, 1);
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "ASan keeps freed memory, so the process's size says nothing";
#endif
  must(run(model, x));
  Interest interest;
  for (const NodeId node : IdRange<NodeId>{1 << 9}) interest.nodes[node].outputs = {true};
  const auto subscriber = std::make_shared<RecordingSubscriber>(interest, false);
  const int64_t before = anonymous_kilobytes();
  int64_t most = 0;
  size_t bytes = 0;
  subscriber->on_node = [&](const NodeReport& report) {
    std::this_thread::sleep_for(5ms);
    bytes += report.outputs[0].tensor.bytes().size();
    most = std::max(most, anonymous_kilobytes());
    return Status();
  };
  const Subscription subscription = must(model.attach(subscriber));
  must(run(model, x));
  must(subscription.detach());
  EXPECT_EQ(bytes, size_t{2} << 30);
  RecordProperty("added_kilobytes", static_cast<int>(most - before));
  EXPECT_LT(most - before, 100'000);
}

// Holds a run up, by taking more than the credit and then no report until it is released.
struct BlockedRun {
  BlockedRun() {
    subscriber->on_node = [this, released = release.get_future().share()](const NodeReport& report) {
      if (report.node == NodeId{}) reached.set_value();
      released.wait();
      return Status();
    };
  }

  std::promise<void> reached;
  std::promise<void> release;
  std::shared_ptr<RecordingSubscriber> subscriber = std::make_shared<RecordingSubscriber>();
  Model model = load(runtime_with(1), negations(5 << 20, 3));
  Tensor input = random_floats({5 << 20}, 1);
};

TEST(Subscribers, TheTimeOnThemDoesNotCountTowardsTheDeadline) {
  BlockedRun blocked;
  const Subscription subscription = must(blocked.model.attach(blocked.subscriber));
  auto result =
      std::async(std::launch::async, [&] { return run(blocked.model, blocked.input, {.timeout = 3s}); });
  blocked.reached.get_future().wait();
  EXPECT_EQ(result.wait_for(3200ms), std::future_status::timeout);
  blocked.release.set_value();
  EXPECT_EQ(error_of(result.get()), "(no error)");
}

TEST(Subscribers, ACancelFreesARunThatWaitsForOne) {
  BlockedRun blocked;
  const Subscription subscription = must(blocked.model.attach(blocked.subscriber));
  std::stop_source cancel;
  auto result = std::async(std::launch::async,
                           [&] { return run(blocked.model, blocked.input, {.cancel = cancel.get_token()}); });
  blocked.reached.get_future().wait();
  EXPECT_EQ(result.wait_for(200ms), std::future_status::timeout);
  cancel.request_stop();
  EXPECT_EQ(result.wait_for(60s), std::future_status::ready);
  blocked.release.set_value();
  must(subscription.detach());
  EXPECT_EQ(blocked.subscriber->runs.size(), 1U);
}

TEST(Replay, StartsLaunchesInTheRecordedOrderWhateverTheScheduler) {
  const RandomGraph graph = random_graph(2, 30, 2, 8);
  const ScratchFolder folder;
  {
    const Model model = load(runtime_with(3, {.seed = 1}), graph.plan, {.schedule = {4, false}});
    const Subscription recorder = must(model.attach(make_recorder(folder / "trace")));
    for (int round = 0; round < 4; ++round) must(run(model, graph.input));
  }
  const Trace trace = must(Trace::open(folder / "trace"));
  ASSERT_EQ(trace.run_count(), 4U);
  EXPECT_NE(must(trace.run(0)).launch_order, must(trace.run(1)).launch_order);
  EXPECT_EQ(must(trace.run(0)).messages.at(0).kind, "submit");

  for (const auto seed : {std::optional<uint64_t>(), std::optional<uint64_t>(2)}) {
    const Model model = must(runtime_with(trace.models()[0].cores, {.seed = seed}).load(trace, 0));
    const auto subscriber =
        std::make_shared<RecordingSubscriber>(Interest{.record = Interest::Record::kAlways}, false);
    const Subscription subscription = must(model.attach(subscriber));
    for (size_t index = 0; index < trace.run_count(); ++index) {
      TracedRun recorded = must(trace.run(index));
      EXPECT_EQ(model.replay(recorded, {.timeout = 60s}).finding, ReplayedRun::Finding::kSame);
      must(subscription.flush());
      EXPECT_EQ(subscriber->runs.back().launch_order, recorded.launch_order);
      recorded.output_hashes.back() ^= 1;
      EXPECT_THAT(model.replay(recorded).detail, HasSubstr("differ from the recorded hash"));
      recorded.outcome = failure(ErrorKind::kTimedOut, "late");
      EXPECT_EQ(model.replay(recorded).finding, ReplayedRun::Finding::kIncomparable);
    }
  }
}

}  // namespace
}  // namespace cuelight::test
