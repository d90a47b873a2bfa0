#include <gmock/gmock.h>

#include <cfenv>
#include <ctime>
#include <future>
#include <thread>

#include "actors/support/loading.h"
#include "support/random_graph.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

Plan doubling_plan() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {-1});
  return builder.plan({builder.node("Add", {x, x})});
}

TEST(Run, AModelOutlivesItsRuntimesHandleAndItsFile) {
  const Model model = load(runtime_with(2), doubling_plan());
  EXPECT_THAT(values_of<float>(must(run(model, floats({2}, {1, 2})))[0]), ElementsAre(2, 4));
}

TEST(Run, ServesMoreShapesThanItCachesAndEmptyOnes) {
  const Model model = load(runtime_with(2), doubling_plan());
  for (int round = 0; round < 300; ++round) {
    const int64_t size = round * 7 % 150;
    const Tensor output = must(run(model, floats({size}, std::vector<float>(size, 3))))[0];
    ASSERT_THAT(output.shape(), ElementsAre(size));
    ASSERT_THAT(values_of<float>(output), Each(6));
  }
}

TEST(Run, ASizeGivenAsDataPicksItsOwnSchedule) {
  GraphBuilder builder;
  const ValueId sizes = builder.input("sizes", {2}, DType::kInt64);
  const Model model =
      load(runtime_with(1),
           builder.plan({builder.node("Reshape", {builder.constant(random_floats({6}, 1)), sizes})}));
  EXPECT_THAT(must(run(model, int64s({2}, {2, 3})))[0].shape(), ElementsAre(2, 3));
  EXPECT_THAT(must(run(model, int64s({2}, {-1, 1})))[0].shape(), ElementsAre(6, 1));
  EXPECT_THAT(error_of(run(model, int64s({2}, {4, 4}))), HasSubstr("(Reshape)"));
}

TEST(Run, ManyThreadsShareModelsAndRuntimes) {
  const std::vector<RandomGraph> graphs = {random_graph(1, 20, 700), random_graph(2, 20, 4)};
  const std::vector<Runtime> runtimes = {runtime_with(3), runtime_with(1)};
  std::vector<Model> models;
  models.reserve(4);
  for (size_t index = 0; index < 4; ++index)
    models.push_back(load(runtimes[index / 2], graphs[index % 2].plan));

  std::vector<std::jthread> callers;
  for (size_t caller = 0; caller < 12; ++caller) {
    callers.emplace_back([&, caller] {
      for (size_t round = 0; round < 12; ++round) {
        const size_t index = (caller / 6 + round) % models.size();
        const RandomGraph& graph = graphs[index % 2];
        EXPECT_TRUE(is_close(must(run(models[index], graph.input)).back(), graph.outputs.back()));
      }
    });
  }
}

TEST(Run, ADeadlineEndsTheRunAndTheModelGoesOn) {
  const Model model = load(runtime_with(2), slow_plan());
  const std::vector<NamedTensor> endless = {{"x", random_floats({kEndlessRows, 256}, 1)}};
  must(model.describe(endless));
  const auto late = model.run(endless, {.timeout = 100ms});
  EXPECT_EQ(kind_of(late), ErrorKind::kTimedOut);
  EXPECT_THAT(error_of(late), testing::AllOf(HasSubstr("deadline of 0.1 s"), HasSubstr("node 'MatMul")));
  EXPECT_TRUE(run(model, random_floats({1, 256}, 1), {.timeout = std::chrono::nanoseconds::max()}));
}

TEST(Run, RunsThatWaitKeepTheirOwnDeadlinesAndCanBeCancelled) {
  const Model model = load(runtime_with(2), slow_plan());
  const Tensor endless = random_floats({kEndlessRows, 256}, 1);
  must(model.describe(std::vector<NamedTensor>{{"x", endless}}));
  std::stop_source cancel;
  std::vector<std::future<ErrorKind>> blockers;
  // Adds a run that never ends, until a short one is seen to wait as `message` says.
  const auto block_until = [&](const std::string& message) {
    for (int attempt = 0; attempt < 50; ++attempt) {
      const auto waiter = run(model, endless, {.timeout = 30ms});
      EXPECT_EQ(kind_of(waiter), ErrorKind::kTimedOut);
      if (error_of(waiter).find(message) != std::string::npos) return true;
      blockers.push_back(std::async(
          std::launch::async, [&] { return kind_of(run(model, endless, {.cancel = cancel.get_token()})); }));
      blockers.back().wait_for(30ms);
    }
    return false;
  };
  EXPECT_TRUE(block_until("waited for 2 cores"));
  EXPECT_TRUE(block_until("queued behind 4 other runs"));
  cancel.request_stop();
  for (auto& blocker : blockers) EXPECT_EQ(blocker.get(), ErrorKind::kCancelled);
  EXPECT_EQ(kind_of(run(model, endless, {.cancel = cancel.get_token()})), ErrorKind::kCancelled);
  EXPECT_TRUE(run(model, random_floats({1, 256}, 1)));
}

TEST(Run, NeitherUsesNorChangesTheCallersRounding) {
  const RandomGraph graph = random_graph(3, 20);
  const Model model = load(runtime_with(1), graph.plan);
  const std::vector<Tensor> nearest = must(run(model, graph.input));
  std::fesetround(FE_UPWARD);
  const std::vector<Tensor> upward = must(run(load(runtime_with(1), graph.plan), graph.input));
  const int afterwards = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(afterwards, FE_UPWARD);
  EXPECT_TRUE(std::ranges::equal(upward, nearest, same_bits));
}

TEST(Runtime, UsesNoCpuWhenIdle) {
  const RandomGraph graph = random_graph(4, 20, 700);
  const Model model = load(runtime_with(4), graph.plan);
  must(run(model, graph.input));
  std::this_thread::sleep_for(100ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(500ms);
  const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  RecordProperty("cpu_microseconds", static_cast<int>(used * 1e6));
  EXPECT_LT(used, 0.01 * 0.5);
}

TEST(Runtime, RefusesBadOptions) {
  EXPECT_THAT(error_of(Runtime::create({.threads = -1})), HasSubstr("-1 threads"));
  EXPECT_THAT(error_of(Runtime::create({.device = "npu"})), HasSubstr("no device 'npu'"));
  EXPECT_THAT(error_of(run(load(runtime_with(1), doubling_plan()), floats({1}, {1}), {.timeout = 0s})),
              HasSubstr("timeout"));
}

}  // namespace
}  // namespace cuelight::test
