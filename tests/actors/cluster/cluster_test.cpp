#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "actors/support/recording_subscriber.h"
#include "actors/support/small_cluster.h"
#include "cuelight/actors/link/backlog.h"
#include "cuelight/actors/link/linked_actor.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::chrono::seconds kRoomyTimeout{4};

// Over such links, three layers of this width are sharded over three workers.
constexpr int64_t kShardedWidth = 192;
const ShardOptions kFreeLinks{.assumed_link = LinkCost{0, 1e15}};

// Three products. The first one's result skips a part, the input is read again late, and an early tensor is
// an output.
Plan three_layers(int64_t width = 32) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {-1, width});
  std::vector<ValueId> layers = {x};
  for (unsigned layer = 0; layer < 3; ++layer) {
    const ValueId weights = builder.constant(random_floats({width, width}, layer));
    layers.push_back(builder.node("Relu", {builder.node("MatMul", {layers.back(), weights})}));
  }
  Graph graph =
      builder.graph({builder.node("Concat", {layers[3], layers[1], x}, {{"axis", int64_t{1}}}), layers[1]});
  graph.outputs[1].port.dtype = DType::kFloat32;  // So the caller and a later part share one copy.
  return {.graph = std::make_shared<Graph>(std::move(graph))};
}

bool same_outputs(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  return std::ranges::equal(actual, expected, same_bits);
}

class ClusterDeaths : public testing::TestWithParam<Spread> {};

TEST_P(ClusterDeaths, EachRunGetsOneRightAnswerWhicheverMessageAWorkerDiesAt) {
  const int64_t width = GetParam() == Spread::kShard ? kShardedWidth : 32;
  const Plan plan = three_layers(width);
  const std::vector<Tensor> inputs = {random_floats({2, width}, 7), random_floats({3, width}, 8)};
  const Model here = load(runtime_with(1), plan);
  const std::vector<std::vector<Tensor>> expected = {must(run(here, inputs[0])), must(run(here, inputs[1]))};

  size_t deaths = 0;
  for (const std::string& victim : kThreeWorkers) {
    for (size_t fatal = 0, messages = 1; fatal < messages; ++fatal, ++deaths) {
      SCOPED_TRACE(fmt::format("{} dies at message {}", victim, fatal));
      SmallCluster cluster(deaths);
      size_t seen = 0;
      cluster.state->services.scheduler.lend({}, [&] {
        cluster.on_message = [&](auto, auto) {
          if (seen++ == fatal) cluster.network->kill(victim);
        };
      });
      std::vector<std::vector<Result<Answer>>> answers(inputs.size());
      {
        const Model model = must(cluster.place(plan, {.placement = GetParam(), .shard = kFreeLinks}));
        const Model::State& state = *cluster.last_model.lock();
        // It returns when no message is left.
        cluster.state->services.scheduler.lend({}, [&] {
          for (size_t index = 0; index < inputs.size(); ++index) {
            const auto request = std::make_shared<Request>();
            request->inputs = {inputs[index]};
            request->answer = [&, index](Result<Answer> answer) {
              answers[index].push_back(std::move(answer));
            };
            state.executor->start(cluster.state->services.new_run(), request,
                                  {.timeout = RunOptions().timeout}, {});
          }
        });
        cluster.state->services.scheduler.lend({}, [&] {
          cluster.on_message = nullptr;
          messages = seen;
        });
      }
      for (size_t index = 0; index < inputs.size(); ++index) {
        ASSERT_EQ(answers[index].size(), 1);
        ASSERT_TRUE(same_outputs(must(answers[index][0]).outputs, expected[index]));
      }
      cluster.network->revive(victim);
      for (const std::string& address : kThreeWorkers)
        ASSERT_THAT(cluster.status(address).models, testing::IsEmpty());
      ASSERT_EQ(cluster.state->memory.used(), 0);
    }
  }
  EXPECT_GT(deaths, 150);
}

INSTANTIATE_TEST_SUITE_P(Placements, ClusterDeaths,
                         testing::Values(Spread::kSplit, Spread::kReplicate, Spread::kShard));

// Two models stand for two clients. Their runs reach the workers in every order that the seeds give. With odd
// seeds they have one stream between them on each worker.
TEST(Cluster, ShardedRunsOfTwoClientsNeverHoldEachOtherUp) {
  const Plan plan = three_layers(kShardedWidth);
  const Tensor input = random_floats({2, kShardedWidth}, 7);
  const std::vector<Tensor> expected = must(run(load(runtime_with(1), plan), input));
  std::array<size_t, 2> turns{};
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    SmallCluster cluster(seed);
    const StreamPool pool = must(Runtime(cluster.state).make_pool({.streams = seed % 2 == 1 ? 1U : 6U}));
    std::vector<Model> models;
    for (int client = 0; client < 2; ++client) {
      models.push_back(
          must(cluster.place(plan, {.pool = pool, .placement = Spread::kShard, .shard = kFreeLinks})));
      ASSERT_EQ(workers_of(models.back()).size(), 3);
      ASSERT_TRUE(must(models.back().parts())[0].shard->is_sharded);
    }
    std::vector<Result<Answer>> answers;
    std::stop_source stop;
    size_t seen = 0;
    // It returns when no message is left, so a run that waits for ever has no answer.
    cluster.state->services.scheduler.lend({}, [&] {
      cluster.on_message = [&](auto, auto message) {
        turns[seed % 2] += message.getRemote().getTakesTurn();
        if (seen++ == 2 * seed) stop.request_stop();
      };
      for (size_t index = 0; index < 6; ++index) {
        const auto request = std::make_shared<Request>();
        request->inputs = {input};
        request->answer = [&](Result<Answer> answer) { answers.push_back(std::move(answer)); };
        const std::stop_token cancel = index == 0 ? stop.get_token() : std::stop_token();
        models[index % 2].state().executor->start(cluster.state->services.new_run(), request,
                                                  {.timeout = RunOptions().timeout, .cancel = cancel}, {});
      }
    });
    cluster.state->services.scheduler.lend({}, [&] { cluster.on_message = nullptr; });
    ASSERT_EQ(answers.size(), 6);
    std::erase_if(answers,
                  [](const auto& answer) { return !answer && kind_of(answer) == ErrorKind::kCancelled; });
    ASSERT_GE(answers.size(), 5);
    for (const Result<Answer>& answer : answers) ASSERT_TRUE(same_outputs(must(answer).outputs, expected));
  }
  EXPECT_THAT(turns, testing::ElementsAre(0, testing::Gt(0)));
}

TEST(Cluster, ANamedModelGivesEachRunOneRightAnswerWhicheverMessageAWorkerDiesAt) {
  const ScratchFolder folder;
  must(write_plan(folder / "m.plan", three_layers()));
  const Tensor input = random_floats({2, 32}, 7);
  const std::vector<Tensor> expected = must(run(load(runtime_with(1), three_layers()), input));
  size_t messages = 1;
  for (size_t fatal = 0; fatal < messages; ++fatal) {
    SCOPED_TRACE(fatal);
    SmallCluster cluster(fatal);
    const Runtime runtime(cluster.state);
    must(runtime.keep("m", folder / "m.plan"));
    size_t seen = 0;
    cluster.state->services.scheduler.lend({}, [&] {
      cluster.on_message = [&](auto, auto) {
        if (seen++ == fatal) cluster.network->kill("a:1");
      };
    });
    EXPECT_TRUE(same_outputs(must(run(must(runtime.connect("m")), input)), expected));
    cluster.state->services.scheduler.lend({}, [&] {
      cluster.on_message = nullptr;
      messages = std::max(messages, seen);
    });
    cluster.network->revive("a:1");
    must(runtime.forget("m"));
    for (const std::string& address : kThreeWorkers)
      ASSERT_THAT(cluster.status(address).models, testing::IsEmpty());
    ASSERT_EQ(cluster.state->memory.used(), 0);
  }
  EXPECT_GT(messages, 30);
}

TEST(Cluster, ASubscriberSeesEachNodeOnceAndInOrderThroughARetry) {
  const Plan plan = three_layers();
  const Tensor input = random_floats({2, 32}, 7);
  const auto record_run = [&](const Model& model) {
    auto recorder = std::make_shared<RecordingSubscriber>(
        Interest{.timeline = true, .record = Interest::Record::kAlways});
    const Subscription subscription = must(model.attach(recorder));
    must(run(model, input));
    must(subscription.detach());
    return recorder;
  };
  const auto expected = record_run(load(runtime_with(1), plan));
  ASSERT_EQ(expected->nodes.size(), plan.graph->nodes.size());

  SmallCluster cluster(std::nullopt);
  std::atomic<int> notifies = 0;
  cluster.on_message = [&](std::string_view actor, auto message) {
    if (actor == "worker" && message.isNotify() && ++notifies == 3) cluster.network->kill("c:1");
  };
  const auto seen = record_run(must(cluster.place(plan)));
  ASSERT_EQ(seen->names(), expected->names());
  for (size_t index = 0; index < seen->nodes.size(); ++index) {
    EXPECT_EQ(seen->graph->values[seen->nodes[index].outputs.at(0).value].name, seen->names()[index]);
    EXPECT_TRUE(same_bits(seen->nodes[index].outputs[0].tensor, expected->nodes[index].outputs.at(0).tensor));
  }
  ASSERT_EQ(seen->runs.size(), 1);
  const RunReport& report = seen->runs[0];
  EXPECT_EQ(report.output_hashes.size(), 2);
  EXPECT_EQ(report.output_hashes, expected->runs[0].output_hashes);
  ASSERT_EQ(report.parts.size(), 2);
  EXPECT_LE(report.begin, report.parts[0].begin);
  EXPECT_LE(report.parts[0].end, report.parts[1].begin);
  EXPECT_THAT(report.messages, testing::Contains(testing::Field(&RunMessage::actor, "device cpu on b:1")));
}

TEST(Cluster, WithNoWorkerLeftTheErrorNamesThemAndALaterRunFindsOneThatIsBack) {
  SmallCluster cluster(1);
  const Model model = must(cluster.place(three_layers()));
  for (const std::string& address : kThreeWorkers) cluster.network->kill(address);
  const auto lost = run(model, random_floats({1, 32}, 1));
  EXPECT_EQ(kind_of(lost), ErrorKind::kUnavailable);
  EXPECT_THAT(error_of(lost), AllOf(HasSubstr("no worker is left"), HasSubstr("a:1"), HasSubstr("c:1")));
  cluster.network->revive("b:1");
  must(run(model, random_floats({1, 32}, 1)));
  EXPECT_THAT(workers_of(model), testing::ElementsAre("b:1"));
  cluster.network->revive("a:1");
  cluster.network->revive("c:1");
  EXPECT_TRUE(comes_true([&] { return workers_of(model) == kThreeWorkers; }));
}

TEST(Cluster, AWorkerThatOnlyTheClientCanReachIsLeftOut) {
  SmallCluster cluster(1);
  cluster.network->hide_from_workers("b:1");
  const Model model = must(cluster.place(three_layers()));
  must(run(model, random_floats({1, 32}, 1)));
  EXPECT_THAT(workers_of(model), testing::ElementsAre("a:1", "c:1"));
}

TEST(Cluster, AWorkerThatCanReachNoOtherIsLeftOutAndNotThey) {
  SmallCluster cluster(1);
  cluster.network->mute("a:1");
  EXPECT_THAT(workers_of(must(cluster.place(three_layers()))), testing::ElementsAre("b:1", "c:1"));
}

TEST(Cluster, TimeOnSubscribersDoesNotCountTowardsTheDeadline) {
  SmallCluster cluster(std::nullopt);
  GraphBuilder builder;
  ValueId x = builder.input("x", {-1});
  for (int copy = 0; copy < 6; ++copy) x = builder.node("Concat", {x}, {{"axis", int64_t{0}}});
  const Model model = must(cluster.place(builder.plan({x})));
  const auto recorder = std::make_shared<RecordingSubscriber>();
  // Each report is more than the whole credit, so the workers wait.
  const Tensor input = floats({4400000}, std::vector<float>(4400000, 1));
  int reports = 0;
  recorder->on_node = [&](const NodeReport&) {
    if (reports++ == 0) std::this_thread::sleep_for(kRoomyTimeout + 500ms);
    return Status();
  };
  const Subscription subscription = must(model.attach(recorder));
  const auto began = std::chrono::steady_clock::now();
  must(run(model, input, {.timeout = kRoomyTimeout}));
  EXPECT_GT(std::chrono::steady_clock::now() - began, kRoomyTimeout);
  must(subscription.detach());
  EXPECT_EQ(reports, 6);
}

TEST(Cluster, ADrainingWorkerFinishesItsRunsWhileTheOthersTakeOver) {
  SmallCluster cluster(std::nullopt);
  const Model model = must(cluster.place(three_layers()));
  const Tensor input = random_floats({4, 32}, 1);
  const std::vector<Tensor> expected = must(run(model, input));
  auto drained = std::async(std::launch::async, [&] { cluster.workers[1].drain(); });
  do {
    ASSERT_TRUE(same_outputs(must(run(model, input)), expected));
  } while (drained.wait_for(0s) != std::future_status::ready);
  must(run(model, input));
  EXPECT_THAT(workers_of(model), testing::ElementsAre("a:1", "c:1"));
}

TEST(Cluster, ADeadlineOrACancelNamesTheWorkerAndStopsTheRunThere) {
  SmallCluster cluster(std::nullopt);
  const Model model = must(cluster.place(slow_plan()));
  const Tensor endless = random_floats({kEndlessRows, 256}, 1);
  // Long enough for the input to be copied and the run to reach the worker, also under a sanitizer.
  const auto late = run(model, endless, {.timeout = 2s});
  EXPECT_EQ(kind_of(late), ErrorKind::kTimedOut);
  EXPECT_THAT(error_of(late), AllOf(HasSubstr("deadline of 2 s"), HasSubstr("worker a:1")));
  EXPECT_TRUE(comes_true([&] { return cluster.status("a:1").models.at(0).runs_in_hand == 0; }));

  std::stop_source stop;
  auto cancelled =
      std::async(std::launch::async, [&] { return run(model, endless, {.cancel = stop.get_token()}); });
  EXPECT_TRUE(comes_true([&] { return cluster.status("a:1").models.at(0).runs_in_hand > 0; }));
  stop.request_stop();
  EXPECT_EQ(kind_of(cancelled.get()), ErrorKind::kCancelled);
  EXPECT_TRUE(comes_true([&] { return cluster.status("a:1").models.at(0).runs_in_hand == 0; }));

  const Subscription watched =
      must(model.attach(std::make_shared<RecordingSubscriber>(Interest{.timeline = true}, false)));
  EXPECT_EQ(kind_of(run(model, endless, {.timeout = 50ms})), ErrorKind::kTimedOut);
  must(run(model, random_floats({1, 256}, 1)));
}

// Submits a run, and returns when no message is left.
void start_run(SmallCluster& cluster, const Tensor& input, const RunSettings& settings,
               std::vector<Result<Answer>>& answers) {
  const auto request = std::make_shared<Request>();
  request->inputs = {input};
  request->answer = [&](Result<Answer> answer) { answers.push_back(std::move(answer)); };
  cluster.state->services.scheduler.lend({}, [&] {
    cluster.last_model.lock()->executor->start(cluster.state->services.new_run(), request, settings, {});
  });
}

class ClusterTransfers : public testing::TestWithParam<wire::Message::Which> {};

TEST_P(ClusterTransfers, ACancelAtAnyMessageLeavesNothingOnALinkOrAWorker) {
  const Plan plan = three_layers();
  const Tensor input = random_floats({2, 32}, 7);
  const std::vector<Tensor> expected = must(run(load(runtime_with(1), plan), input));
  size_t stuck = 0;
  for (size_t last = 0, messages = 0; last <= messages; ++last) {
    SCOPED_TRACE(last);
    SmallCluster cluster(last);
    const Model model = must(cluster.place(plan));
    cluster.network->congest([](auto&, auto message) { return message.which() == GetParam(); });
    std::stop_source stop;
    size_t seen = 0;
    const auto in_turn = [&](auto work) { cluster.state->services.scheduler.lend({}, work); };
    in_turn([&] {
      cluster.on_message = [&](auto, auto) {
        if (seen++ == last) stop.request_stop();
      };
    });
    std::vector<Result<Answer>> answers;
    start_run(cluster, input, {.timeout = RunOptions().timeout, .cancel = stop.get_token()}, answers);
    in_turn([&] {
      cluster.on_message = nullptr;
      messages = std::max(messages, seen);
      stop.request_stop();
    });

    ASSERT_EQ(answers.size(), 1);
    ASSERT_EQ(kind_of(answers[0]), ErrorKind::kCancelled);
    ASSERT_EQ(cluster.network->stuck_frames().second, 0);
    stuck += cluster.network->stuck_frames().first;
    for (const std::string& address : kThreeWorkers) {
      const HostedModel part = cluster.status(address).models.at(0);
      ASSERT_EQ(part.runs_waiting + part.runs_in_hand, 0);
    }
    cluster.network->congest(nullptr);
    ASSERT_TRUE(same_outputs(must(run(model, input)), expected));
  }
  EXPECT_GT(stuck, 0);
}

INSTANTIATE_TEST_SUITE_P(Directions, ClusterTransfers,
                         testing::Values(wire::Message::SUBMIT, wire::Message::NOTIFY,
                                         wire::Message::ANSWERED));

TEST(Cluster, ALinkThatHoldsTooManyBytesGetsNoFurtherRunUntilSomeLeave) {
  SmallCluster cluster(1);
  const Model model = must(cluster.place(three_layers()));
  cluster.network->congest(
      [](auto& address, auto message) { return address == "a:1" && message.isSubmit(); });
  const Tensor large = must(Tensor::allocate({DType::kFloat32, {Backlog::kMostBytes / 128, 32}}));
  std::array<std::stop_source, 2> stops;
  std::vector<Result<Answer>> answers;
  start_run(cluster, large, {.timeout = RunOptions().timeout, .cancel = stops[0].get_token()}, answers);
  start_run(cluster, random_floats({1, 32}, 1),
            {.timeout = RunOptions().timeout, .cancel = stops[1].get_token()}, answers);
  for (size_t index = 0; index < stops.size(); ++index) {
    EXPECT_EQ(cluster.network->stuck_frames().first, index + 1);
    cluster.state->services.scheduler.lend({}, [&] { stops[index].request_stop(); });
  }
  ASSERT_EQ(answers.size(), 2);
  for (const Result<Answer>& answer : answers) EXPECT_EQ(kind_of(answer), ErrorKind::kCancelled);
}

TEST(Cluster, AReplicaThatTimesOutGetsOnlyProbesUntilItIsWell) {
  SmallCluster cluster(1);
  const Model model = must(cluster.place(three_layers(), {.placement = Spread::kReplicate}));
  const Tensor input = random_floats({2, 32}, 7);
  cluster.network->congest([](auto& address, auto) { return address == "b:1"; });
  int failures = 0;
  for (int count = 0; count < 60; ++count) failures += !run(model, input, {.timeout = 1s});
  EXPECT_EQ(failures, 1);
  EXPECT_GE(cluster.network->stuck_frames().first, 2);

  cluster.network->congest(nullptr);
  const auto began = std::chrono::steady_clock::now();
  EXPECT_TRUE(comes_true([&] {
    must(run(model, input));
    const auto most_probes = 1 + (std::chrono::steady_clock::now() - began) / 1s;
    return std::cmp_greater(cluster.status("b:1").models.at(0).runs_ended, most_probes);
  }));
}

TEST(Cluster, ALoadDoesNotWaitForASlowReplica) {
  SmallCluster cluster(1);
  cluster.network->congest(
      [](auto& address, auto message) { return address == "b:1" && message.isWeights(); });
  const Model model = must(cluster.place(three_layers(), {.placement = Spread::kReplicate}));
  EXPECT_THAT(workers_of(model), testing::ElementsAre("a:1", "c:1"));
  EXPECT_GT(cluster.network->stuck_frames().first, 0);
}

TEST(Cluster, ALoadEndsAtItsDeadlineOrCancelAndTakesItsWeightsOffTheLinks) {
  SmallCluster cluster(std::nullopt);
  const ScratchFolder folder;
  must(write_plan(folder / "m.plan", three_layers()));
  const Runtime runtime(cluster.state);
  cluster.network->congest([](auto&, auto message) { return message.isWeights(); });
  const auto are_links_free = [&] { return cluster.network->stuck_frames().second == 0; };

  std::stop_source stop;
  auto cancelled = std::async(std::launch::async,
                              [&] { return runtime.load(folder / "m.plan", {.cancel = stop.get_token()}); });
  EXPECT_TRUE(comes_true([&] { return !are_links_free(); }));
  stop.request_stop();
  EXPECT_EQ(kind_of(cancelled.get()), ErrorKind::kCancelled);
  EXPECT_TRUE(comes_true(are_links_free));

  EXPECT_EQ(kind_of(runtime.load(folder / "m.plan", {.timeout = 200ms})), ErrorKind::kTimedOut);
  EXPECT_TRUE(comes_true(are_links_free));
  cluster.network->congest(nullptr);
  must(runtime.load(folder / "m.plan"));
}

TEST(Cluster, APreviewEndsAtItsDeadlineOrCancelThoughAWorkerIsSilent) {
  SmallCluster cluster(std::nullopt);
  const ScratchFolder folder;
  must(write_plan(folder / "m.plan", three_layers()));
  const Runtime runtime(cluster.state);
  const std::vector<NamedTensor> inputs{{"", random_floats({1, 32}, 1)}};
  const auto silent =
      must(cluster.network->listen("b:1", cluster.state->run_order));  // It answers no `hello`.
  EXPECT_EQ(kind_of(runtime.preview(folder / "m.plan", inputs, {.timeout = 200ms})), ErrorKind::kTimedOut);

  const std::stop_source stop;
  auto cancelled = std::async(std::launch::async, [&] {
    return runtime.preview(folder / "m.plan", inputs, {.cancel = stop.get_token()});
  });
  EXPECT_EQ(cancelled.wait_for(100ms), std::future_status::timeout);
  stop.request_stop();
  EXPECT_EQ(kind_of(cancelled.get()), ErrorKind::kCancelled);
}

TEST(Cluster, TheCacheKeepsUnusedWeightsUpToItsLimit) {
  const size_t bytes = weight_bytes(*three_layers().graph);
  for (const size_t limit : {bytes, bytes - 1}) {
    SmallCluster cluster(1, limit);
    must(cluster.place(three_layers(), {.placement = Spread::kReplicate}));
    EXPECT_EQ(cluster.status("b:1").cached_bytes, limit == bytes ? bytes : 0);
    must(cluster.place(three_layers(), {.placement = Spread::kReplicate}));
    EXPECT_EQ(cluster.status("b:1").received_weight_bytes, limit == bytes ? bytes : 2 * bytes);
  }
}

TEST(Cluster, DescribeJoinsThePartsSchedules) {
  SmallCluster cluster(1);
  const std::vector<NamedTensor> inputs = {{"x", random_floats({5, 32}, 1)}};
  const ScheduleInfo whole = must(load(runtime_with(2), three_layers()).describe(inputs));
  const ScheduleInfo split = must(must(cluster.place(three_layers())).describe(inputs));
  EXPECT_EQ(split.output_types, whole.output_types);
  ASSERT_EQ(split.steps.size(), whole.steps.size());
  EXPECT_EQ(split.steps.back().part, 2);
  for (size_t step = 0; step < split.steps.size(); ++step) {
    EXPECT_EQ(split.steps[step].nodes, whole.steps[step].nodes);
    EXPECT_THAT(split.launches.at(split.steps[step].launch).steps, testing::Contains(step));
  }
}

TEST(Cluster, AWorkersDeviceLeasesTheCallersStreamAndPool) {
  SmallCluster cluster(1);
  const Runtime runtime(cluster.state);
  const Model model = must(cluster.place(three_layers(), {.pool = must(runtime.make_pool({.streams = 2}))}));
  std::vector<std::pair<uint64_t, uint64_t>> leases;
  cluster.on_message = [&](auto, auto message) {
    if (message.isLease())
      leases.emplace_back(message.getLease().getPool(), message.getLease().getOwnStream());
  };
  must(run(model, random_floats({1, 32}, 1), {.stream = must(runtime.make_stream())}));
  cluster.on_message = nullptr;
  EXPECT_THAT(leases,
              AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::Ne(0), testing::Ne(0)))));
}

TEST(Cluster, TheDeadlockLoopGoesToTheFirstWorkerThatAnswers) {
  SmallCluster cluster(1);
  const ScratchFolder folder;
  GraphBuilder builder;
  must(write_plan(folder / "in.plan", builder.plan({builder.node("Relu", {builder.input("x", {4})})})));
  cluster.network->kill("a:1");
  size_t checks = 0;
  cluster.on_message = [&](auto actor, auto message) {
    checks += actor == "worker" && message.isCheckGraph();
  };
  must(Runtime(cluster.state).compile(folder / "in.plan", folder / "out.plan"));
  cluster.on_message = nullptr;
  EXPECT_EQ(checks, 1);
  cluster.network->kill("b:1");
  cluster.network->kill("c:1");
  EXPECT_THAT(error_of(Runtime(cluster.state).compile(folder / "in.plan", folder / "out.plan")),
              HasSubstr("worker c:1"));
}

TEST(Cluster, AnUnexpectedMessageCostsOnlyItsLink) {
  SmallCluster cluster(1);
  const Model model = must(cluster.place(three_layers()));
  const std::string address = "a:1";
  for (const Frame& frame : {quit_frame(), make_frame({}, [](auto out) { out.setBackgroundTaskDone(); }),
                             make_frame({}, [](auto out) { out.setDraining(); }),
                             make_frame({}, [](auto out) { out.initSubmit(); }),
                             make_frame({}, [](auto out) { out.initDeviceStatus(); }),
                             payload_frame([](auto out) { out.setAskStatus(); },
                                           std::make_shared<Payload>(std::vector{floats({1}, {1})}))}) {
    EXPECT_THAT(error_of(query_workers(*cluster.state, {&address, 1}, frame).front()),
                HasSubstr("closed the link"));
  }
  must(run(model, random_floats({1, 32}, 1)));
  EXPECT_EQ(workers_of(model), kThreeWorkers);
}

TEST(Cluster, TheErrorForAnUnexpectedMessageNamesIt) {
  const Frame frame = quit_frame();
  EXPECT_EQ(error_of(Status(LinkMessage{{}, FrameReader(frame).message(), frame}.unexpected())),
            "it sent an unexpected message 'quit'");
}

TEST(MemoryCap, ALoadKeepsTheRoomOfFixedShapesAndWaitsForRunsInFlight) {
  const ModelOptions fixed{.input_shape = "x:16384,32"};
  const Tensor input = random_floats({16384, 32}, 1);
  const size_t arena =
      must(load(runtime_with(1), three_layers()).describe(std::vector<NamedTensor>{{"", input}})).work_bytes;
  const size_t need = arena + counted_part(4 * input.bytes().size());  // With its outputs.
  const auto product_of = [](size_t bytes) {
    GraphBuilder builder;
    const ValueId weights = builder.constant(random_floats({64, static_cast<int64_t>(bytes / 256)}, 1));
    return builder.plan({builder.node("MatMul", {builder.input("x", {1, 64}), weights})});
  };
  const size_t cap = 4 * need + (256 << 10);
  const Runtime runtime = must(Runtime::create({.threads = 1, .memory_cap = cap}));
  const Model model = load(runtime, three_layers(), fixed);
  EXPECT_THAT([&] { load(runtime, product_of(3 * need + need / 2)); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("its weights need")));

  std::vector<PendingRun> pending;
  pending.reserve(24);
  while (pending.size() < 24) pending.push_back(model.submit(std::vector<NamedTensor>{{"", input}}));
  const Model heavy = load(runtime, product_of(2 * need));
  for (const PendingRun& ended : pending) must(ended.get());
  EXPECT_THAT(runtime.memory_use().peak_bytes, AllOf(testing::Ge(arena), testing::Le(cap)));
}

TEST(MemoryCap, RunsTakeTurnsUnderItAndWhatCannotFitSaysWhatItNeeds) {
  const Plan plan = three_layers();
  const Tensor input = random_floats({2048, 32}, 1);
  const Model free = load(runtime_with(2), plan);
  const size_t need =
      free.info().weight_bytes + must(free.describe(std::vector<NamedTensor>{{"", input}})).work_bytes;
  const std::vector<Tensor> expected = must(run(free, input));

  const auto state = must(Runtime::State::create({.threads = 2, .memory_cap = need}));
  const Model model = load(Runtime(state), plan);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 10; ++round) {
        EXPECT_TRUE(same_outputs(must(run(model, input)), expected));
        EXPECT_LE(state->memory.used(), need);
      }
    });
  }
  callers.clear();
  EXPECT_THAT([&] { load(Runtime(state), plan); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("leaves 0")));
  EXPECT_THAT(error_of(run(load(must(Runtime::create({.memory_cap = need - 1})), plan), input)),
              HasSubstr(fmt::format("would have to be {}", need)));
  EXPECT_THAT([&] { load(must(Runtime::create({.memory_cap = 100})), plan); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("its weights need 12288 bytes")));
}

}  // namespace
}  // namespace cuelight::test
