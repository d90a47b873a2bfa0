#include <gmock/gmock.h>
#include <kj/string-tree.h>

#include <future>
#include <set>
#include <thread>

#include "actors/support/loading.h"
#include "support/random_graph.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// join = left + right, where the two can run side by side.
Plan fork_plan() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {4});
  const ValueId left = builder.node("Neg", {x}, {}, "left");
  return builder.plan({builder.node("Add", {left, builder.node("Abs", {x}, {}, "right")}, {}, "join")});
}

// Also with scopes whose members are scattered over the streams.
ModelOptions random_options(std::mt19937& random) {
  ModelOptions options{.schedule = {.streams = 1 + random() % 8, .super_kernels = random() % 3 > 0},
                       .priority = static_cast<int>(random() % 3)};
  if (random() % 2) options.schedule.scopes = {{"low", "[a-z]1[0-9]$"}, {"odd", "[a-z][2-9][13579]$"}};
  return options;
}

// Submits runs all at once to a seeded runtime, so that the seed decides everything that follows.
class Batch {
 public:
  Batch(int threads, TestSeams seams)
      : runtime_(must(Runtime::State::create({.threads = threads}, std::move(seams)))) {}

  void add(const Plan& plan, const ModelOptions& options, const Tensor& input, int runs) {
    const auto model = must(Model::State::create(
        runtime_, {.graph = plan.graph, .options = {.schedule = options.schedule}}, "", options));
    must(model->executor->schedule_ahead({input}, {}));
    jobs_.insert(jobs_.end(), runs, {model, input});
  }

  // With the index of each run, in the order that they were answered.
  std::vector<std::pair<size_t, std::vector<Tensor>>> run() {
    std::vector<std::pair<size_t, std::vector<Tensor>>> answers;
    runtime_->services.scheduler.lend({}, [&] {
      for (size_t index = 0; index < jobs_.size(); ++index) {
        auto request = std::make_shared<Request>();
        request->inputs = {jobs_[index].second};
        request->answer = [&, index](Result<Answer> answer) {
          answers.emplace_back(index, answer ? answer->outputs : std::vector<Tensor>());
        };
        const Model::State& model = *jobs_[index].first;
        model.executor->start(runtime_->services.new_run(), request,
                              {.timeout = RunOptions().timeout, .priority = model.priority}, {});
      }
    });
    // The seeded scheduler returns when nothing can happen, so this catches a deadlock without a wait.
    if (answers.size() != jobs_.size()) {
      std::fputs("the runs have stalled\n", stderr);
      std::abort();
    }
    return answers;
  }

 private:
  std::shared_ptr<Runtime::State> runtime_;
  std::vector<std::pair<std::shared_ptr<Model::State>, Tensor>> jobs_;
};

TEST(Streams, EveryNumberOfStreamsAndCoresGivesTheSameBits) {
  for (int cores = 1; cores <= 8; ++cores) {
    const Runtime runtime = runtime_with(cores);
    const RandomGraph graph = random_graph(cores, 32, cores % 2 ? 1400 : 8, 24);
    const std::vector<Tensor> serial = must(run(load(runtime_with(1), graph.plan), graph.input));
    ASSERT_TRUE(is_close(serial.back(), graph.outputs.back()));
    for (int streams = 1; streams <= 8; ++streams) {
      for (const bool super_kernels : {true, false}) {
        const Model model = load(runtime, graph.plan, {.schedule = {streams, super_kernels}});
        EXPECT_TRUE(std::ranges::equal(must(run(model, graph.input, {.timeout = 60s})), serial, same_bits))
            << cores << " cores, " << streams << " streams";
      }
    }
  }
}

TEST(Streams, SeveralRunsAndModelsAtOnceGiveTheSameBits) {
  for (const int cores : {1, 2, 3, 8}) {
    std::mt19937 random(cores);
    const Runtime runtime = runtime_with(cores);
    std::vector<std::jthread> callers;
    for (int index = 0; index < 3; ++index) {
      const RandomGraph graph = random_graph(random(), 32, index == 0 ? 1400 : 8, 24);
      const std::vector<Tensor> serial = must(run(load(runtime_with(1), graph.plan), graph.input));
      const Model model = load(runtime, graph.plan, random_options(random));
      for (int caller = 0; caller < 3; ++caller) {
        callers.emplace_back([=] {
          for (int round = 0; round < 8; ++round) {
            EXPECT_TRUE(
                std::ranges::equal(must(run(model, graph.input, {.timeout = 60s})), serial, same_bits));
          }
        });
      }
    }
  }
}

TEST(Seeded, NoOrderOfMessagesAndStepsStallsOrChangesABit) {
  const Runtime plain = runtime_with(1);
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Batch batch(1 + static_cast<int>(seed % 8), {.seed = seed});
    std::vector<std::vector<Tensor>> serial;
    for (int model = 0; model < 2; ++model) {
      const RandomGraph graph = random_graph(random(), 32, seed % 5 == 0 ? 4200 : 2, 8);
      serial.push_back(must(run(load(plain, graph.plan), graph.input)));
      batch.add(graph.plan, random_options(random), graph.input, 3);
    }
    for (const auto& [index, outputs] : batch.run())
      EXPECT_TRUE(std::ranges::equal(outputs, serial[index / 3], same_bits)) << seed;
  }
}

TEST(Seeded, ASeedFixesTheOrderOfAllMessages) {
  const RandomGraph graph = random_graph(1, 32, 2, 8);
  const auto messages_with = [&](uint64_t seed) {
    std::string seen;
    const auto tap = [&](std::string_view actor, wire::Message::Reader message) {
      seen += fmt::format("{} {}\n", actor, message.toString().flatten().cStr());
    };
    Batch batch(3, {.seed = seed, .tap = tap});
    batch.add(graph.plan, {.schedule = {.streams = 4}}, graph.input, 3);
    batch.run();
    return std::string(seen);
  };
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 5; ++seed) {
    orders.insert(messages_with(seed));
    EXPECT_TRUE(orders.contains(messages_with(seed)));
  }
  EXPECT_EQ(orders.size(), 5U);
  EXPECT_THAT(*orders.begin(), AllOf(HasSubstr("notify"), HasSubstr("checkGraph")));
}

TEST(SuperKernels, SendNoMessageBetweenTheirSteps) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {4});
  for (int step = 0; step < 100; ++step) x = builder.node("Sin", {x});
  for (const bool fused : {true, false}) {
    std::atomic<int> launches = 0;
    const auto count = [&](std::string_view actor, auto message) {
      launches += actor.starts_with("device") && message.isLaunchEnded();
    };
    const Runtime runtime = runtime_with(2, {.tap = count});
    must(
        run(load(runtime, builder.plan({x}), {.schedule = {.super_kernels = fused}}), random_floats({4}, 1)));
    EXPECT_EQ(launches, fused ? 1 : 100);
  }
}

TEST(Deadlock, AnUnsafeScopeStallsWithoutTheCheckAndFinishesWithIt) {
  const ModelOptions options{.schedule = {.streams = 2, .scopes = {{"greedy", "left|join"}}}};
  const Tensor x = floats({4}, {1, -2, 3, -4});

  const Runtime unchecked =
      runtime_with(1, {.check_graph = [](const TaskGraph&) { return std::vector<Split>(); }});
  const auto stalled = run(load(unchecked, fork_plan(), options), x, {.timeout = 500ms});
  EXPECT_EQ(kind_of(stalled), ErrorKind::kTimedOut);
  EXPECT_EQ(
      error_of(stalled),
      "the run passed its deadline of 0.5 s; stream 0 held 1 core in super kernel 'greedy' while task 1, "
      "node 'join' (Add), waited for event 0 from task 0, node 'right' (Abs), on stream 1; stream 1 waited "
      "for 1 core to run task 0, node 'right' (Abs), while this run held 1 and other runs 0 of 1");
  EXPECT_THAT(values_of<float>(must(run(load(unchecked, fork_plan()), x))[0]), ElementsAre(0, 4, 0, 8));

  const Model checked = load(runtime_with(1), fork_plan(), options);
  EXPECT_THAT(values_of<float>(must(run(checked, x))[0]), ElementsAre(0, 4, 0, 8));
  EXPECT_EQ(must(checked.describe(std::vector<NamedTensor>{{"", x}})).launches.back().cut, "deadlock");
}

TEST(Deadlock, NothingIsFusedIfTheCheckCannotRun) {
  const Runtime runtime =
      runtime_with(1, {.check_graph = [](const TaskGraph&) { return unavailable("no verdict"); }});
  EXPECT_THAT([&] { load(runtime, fork_plan()); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("no verdict")));
}

TEST(Streams, AFailedStepWakesTheStreamsThatWaitForIt) {
  GraphBuilder builder;
  const ValueId ids = builder.input("ids", {1}, DType::kInt64);
  const ValueId left = builder.node("Neg", {ids});
  const Plan plan =
      builder.plan({builder.node("Add", {left, builder.node("Gather", {ids, ids}, {}, "lookup")})});
  for (const bool in_memory : {true, false}) {
    for (uint64_t seed = 0; seed < 10; ++seed) {
      const Runtime runtime = runtime_with(2, {.seed = seed ? std::optional(seed) : std::nullopt});
      const Model model = load(runtime, plan, {.schedule = {2, in_memory}});
      EXPECT_THAT(error_of(run(model, int64s({1}, {5}), {.timeout = 60s})),
                  testing::StartsWith("node 'lookup' (Gather) on cpu, stream 1, task 0"));
      EXPECT_TRUE(run(model, int64s({1}, {0})));
    }
  }
}

TEST(Streams, RunsThatAreStoppedAtAnyMomentLeaveTheDeviceWhole) {
  std::mt19937 random(1);
  const Runtime runtime = must(Runtime::create({.threads = 3, .pool = {.streams = 8}}));
  const RandomGraph graph = random_graph(5, 32, 300, 24);
  std::atomic<int> stopped = 0;
  std::vector<std::jthread> callers;
  callers.reserve(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([&, model = load(runtime, graph.plan, random_options(random))] {
      for (int round = 0; round < 100; ++round) {
        const auto result = run(model, graph.input, {.timeout = 1us + round * 40us});
        EXPECT_TRUE(result ? is_close(result->back(), graph.outputs.back())
                           : result.error().kind == ErrorKind::kTimedOut);
        stopped += !result;
      }
      EXPECT_TRUE(is_close(must(run(model, graph.input, {.timeout = 60s})).back(), graph.outputs.back()));
    });
  }
  callers.clear();
  EXPECT_GT(stopped, 0);
}

TEST(Priority, TheHigherModelFinishesFirstThoughItCameLast) {
  const RandomGraph graph = random_graph(1, 200, 2, 8);
  for (const int priority : {0, 1}) {
    std::set<uint64_t> asked;
    int passed_over = 0;
    // Counts the launches of the other runs that end while the last run, number 6, is under way.
    const auto tap = [&](std::string_view actor, wire::Message::Reader message) {
      if (!actor.starts_with("device")) return;
      if (message.isLaunch()) asked.insert(message.getRun());
      if (message.isRelease()) asked.erase(message.getRun());
      passed_over += message.isLaunchEnded() && message.getRun() != 6 && asked.contains(6);
    };
    Batch batch(1, {.seed = 1, .tap = tap});
    batch.add(graph.plan, {.schedule = {1, false}}, graph.input, 3);
    batch.add(graph.plan, {.schedule = {1, false}, .priority = priority}, graph.input, 1);
    const size_t first = batch.run().front().first;
    if (priority == 0) {
      EXPECT_GT(passed_over, 100);
    } else {
      EXPECT_EQ(first, 3U);
      EXPECT_LT(passed_over, 10);
    }
  }
}

TEST(Pools, ModelsShareTheCallersPoolAndTheBindingsAreLoggedOnce) {
  testing::internal::CaptureStderr();
  const Runtime runtime =
      must(Runtime::create({.threads = 2, .log_level = LogLevel::kInfo, .pool = {.streams = 10}}));
  const ModelOptions options{.schedule = {.streams = 2}, .pool = must(runtime.make_pool({.streams = 2}))};
  const Stream own = must(runtime.make_stream());
  const Model model = load(runtime, fork_plan(), options);
  const Tensor x = random_floats({4}, 1);
  must(run(model, x));
  must(run(model, x));
  must(run(load(runtime, fork_plan(), options), x));
  must(run(model, x, {.stream = own}));

  std::vector<std::string> bindings;
  std::istringstream log(testing::internal::GetCapturedStderr());
  for (std::string line; std::getline(log, line);) {
    const std::string start = "model 'built': logical stream ";
    if (const size_t at = line.find(start); at != std::string::npos)
      bindings.push_back(line.substr(at + start.size()));
  }
  const auto bound = [](int logical, int real) {
    return fmt::format("{} is bound to device cpu, stream {}", logical, real);
  };
  EXPECT_EQ(own.id(), 12U);
  EXPECT_THAT(bindings, ElementsAre(bound(0, 10), bound(1, 11), bound(0, 10), bound(1, 11), bound(0, 12),
                                    bound(1, 10)));
}

TEST(Pools, ASmallOneMeansFewerStreamsAndAnotherRuntimesIsRefused) {
  const Runtime runtime = runtime_with(2);
  const Model model = load(runtime, fork_plan(),
                           {.schedule = {.streams = 2}, .pool = must(runtime.make_pool({.streams = 1}))});
  const Tensor x = random_floats({4}, 1);
  EXPECT_EQ(must(model.describe(std::vector<NamedTensor>{{"", x}})).streams, 1U);
  EXPECT_THAT(error_of(run(model, x, {.stream = must(runtime_with(1).make_stream())})),
              HasSubstr("another runtime"));
  EXPECT_THAT(error_of(runtime.make_pool({.streams = 0})), HasSubstr("0 streams"));
}

TEST(Pools, ARunOnABusyStreamSaysSoAtItsDeadline) {
  const Runtime runtime = runtime_with(2);
  const Stream own = must(runtime.make_stream());
  const Model slow = load(runtime, slow_plan());
  const Model quick = load(runtime, fork_plan());
  std::stop_source cancel;
  auto blocker = std::async(std::launch::async, [&] {
    return run(slow, random_floats({kEndlessRows, 256}, 1), {.cancel = cancel.get_token(), .stream = own});
  });
  std::string error;
  for (int attempt = 0; attempt < 3000 && error.find("earlier runs") == std::string::npos; ++attempt) {
    blocker.wait_for(10ms);
    error = error_of(run(quick, random_floats({4}, 1), {.timeout = 20ms, .stream = own}));
  }
  cancel.request_stop();
  EXPECT_THAT(error, HasSubstr("it waited for earlier runs on its stream"));
  EXPECT_EQ(kind_of(blocker.get()), ErrorKind::kCancelled);  // It holds the stream before it has a schedule.
  EXPECT_TRUE(run(quick, random_floats({4}, 1), {.stream = own}));
}

}  // namespace
}  // namespace cuelight::test
