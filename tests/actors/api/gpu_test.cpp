// Whole runs on the simulated GPU, which counts what it is asked to do and can be made to fail.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <deque>

#include "actors/support/loading.h"
#include "simulated_gpu/controls.h"

namespace cuelight::test {
namespace {

using testing::Each;
using testing::HasSubstr;

Runtime gpu_runtime(std::optional<uint64_t> seed = {}) {
  return Runtime(must(Runtime::State::create(
      {.threads = 3, .device = "simulated:0", .log_level = LogLevel::kOff}, {.seed = seed})));
}

class OnAGpu : public testing::Test {
 protected:
  static Simulation& find_simulation() {
    const auto path =
        std::filesystem::canonical("/proc/self/exe").replace_filename("libcuelight_simulated.so");
    return *static_cast<Simulation*>(dlsym(dlopen(path.c_str(), RTLD_NOW), "cuelight_simulation"));
  }

  void TearDown() override {
    gpu.kernels_until_fault = -1;
    gpu.faults_stick = gpu.invalidates_captures = gpu.refuses_bias = false;
    EXPECT_EQ(gpu.bytes_held, 0);
  }

  Simulation& gpu = find_simulation();
};

// Two branches, of which one goes to the CPU and back twice.
Plan split_plan() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {4, 64});
  const auto layer = [&](ValueId value, unsigned seed) {
    const ValueId product =
        builder.node("MatMul", {value, builder.constant(random_floats({64, 64}, seed, -0.1F, 0.1F))});
    return builder.node("Tanh",
                        {builder.node("Add", {product, builder.constant(random_floats({64}, seed))})});
  };
  const ValueId far =
      builder.node("Softsign", {builder.node("Atan", {layer(builder.node("Atan", {layer(x, 1)}), 2)})});
  return builder.plan({builder.node("Mul", {far, layer(layer(x, 3), 4)}), far});
}

// Adds "x" to each row of "past", and appends a row. It gives the sum of all.
Plan counting_plan() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {1, 1});
  const ValueId raised = builder.node("Add", {builder.input("past", {-1, 1}), x});
  const ValueId present = builder.node("Concat", {raised, x}, {{"axis", int64_t{0}}}, "present");
  return builder.plan({present, builder.node("ReduceSum", {present})});
}

void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t index = 0; index < actual.size(); ++index)
    EXPECT_TRUE(is_close(actual[index], expected[index])) << index;
}

TEST_F(OnAGpu, ASplitModelIsRightInAnyOrderOfItsStreamsAndAsAGraph) {
  const Model on_cpu = load(runtime_with(1), split_plan());
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    gpu.refuses_bias = seed % 4 == 3;
    gpu.invalidates_captures = seed % 5 == 3;
    const Runtime runtime = gpu_runtime(seed < 12 ? std::optional(seed) : std::nullopt);
    const Model model =
        load(runtime, split_plan(), {.schedule = {.streams = 1 + static_cast<int>(seed % 3)}});
    for (unsigned round = 0; round < 4; ++round) {
      const Tensor x = random_floats({4, 64}, round);
      expect_close(must(run(model, x)), must(run(on_cpu, x)));
    }
  }
}

TEST_F(OnAGpu, RunsAtOnceKeepApart) {
  const Model on_cpu = load(runtime_with(1), split_plan());
  const Model model = load(gpu_runtime(), split_plan(), {.schedule = {.streams = 2}});
  std::deque<std::vector<NamedTensor>> inputs;
  std::deque<PendingRun> pending;
  for (unsigned round = 0; round < 40; ++round)
    pending.push_back(model.submit(inputs.emplace_back(1, NamedTensor{"x", random_floats({4, 64}, round)})));
  for (size_t round = 0; round < pending.size(); ++round)
    expect_close(must(pending[round].get()), must(on_cpu.run(inputs[round])));
}

TEST_F(OnAGpu, ASuperKernelIsCapturedOnceAndOnlyInputsAndOutputsCross) {
  GraphBuilder builder;
  const ValueId product =
      builder.node("MatMul", {builder.input("x", {-1, 64}), builder.constant(random_floats({64, 8}, 1))});
  const Model model = load(gpu_runtime(), builder.plan({builder.node("Softmax", {product})}));
  must(run(model, random_floats({1, 64}, 0)));
  gpu.bytes_up = gpu.bytes_down = gpu.captures = gpu.replays = 0;
  for (unsigned round = 0; round < 10; ++round) must(run(model, random_floats({2, 64}, round)));
  EXPECT_EQ(gpu.bytes_up, 10 * 2 * 64 * 4);
  EXPECT_EQ(gpu.bytes_down, 10 * 2 * 8 * 4);
  EXPECT_EQ(gpu.captures, 1);
  EXPECT_EQ(gpu.replays, 9);
}

TEST_F(OnAGpu, ElementwiseStepsAreOneKernelUpToAResultThatIsNeededElsewhere) {
  const Tensor x = random_floats({2, 3, 4}, 0);
  const auto kernels_of = [&](int pairs, bool shows_middle) {
    GraphBuilder builder;
    const ValueId input = builder.input("x", {2, 3, 4});
    const ValueId column = builder.constant(random_floats({3, 1}, 1));
    std::vector<ValueId> values = {builder.node("Mul", {input, builder.constant(random_floats({4}, 2))})};
    for (int pair = 0; pair < pairs; ++pair)
      values.push_back(builder.node("Sub", {builder.node("Max", {values.back(), column}), input}));
    const Plan plan = shows_middle ? builder.plan({values.back(), values[1]}) : builder.plan({values.back()});
    const Model model = load(gpu_runtime(), plan);
    gpu.kernels_until_fault = -1;
    expect_close(must(run(model, x)), must(run(load(runtime_with(1), plan), x)));
    return -1 - gpu.kernels_until_fault;
  };
  EXPECT_EQ(kernels_of(3, false), 1);
  EXPECT_EQ(kernels_of(3, true), 2);
  EXPECT_EQ(kernels_of(10, false), 3);
}

TEST_F(OnAGpu, AStateTensorStaysThereUntilItIsRead) {
  const Runtime runtime = gpu_runtime();
  const StateTensor cache = must(runtime.make_state("cache", floats({0, 1}, {})));
  const Model model = load(runtime, counting_plan(), {.states = {{"past", "present", cache}}});
  gpu.bytes_up = gpu.bytes_down = 0;
  for (int round = 1; round <= 20; ++round)
    EXPECT_EQ(must(run(model, floats({1, 1}, {1}))).at(0).as_double(0), round * (round + 1) / 2);
  EXPECT_EQ(gpu.bytes_up, 20 * 4);
  EXPECT_EQ(gpu.bytes_down, 20 * 4);
  EXPECT_EQ(must(cache.read()).as_double(3), 17);
  must(cache.write(floats({1, 1}, {5})));
  EXPECT_EQ(must(run(model, floats({1, 1}, {1}))).at(0).as_double(0), 7);
}

TEST_F(OnAGpu, AStateTensorReachesTheCpusStepsAndAShape) {
  GraphBuilder builder;
  const ValueId size = builder.input("size", {1}, DType::kInt64);
  const ValueId next = builder.node("BitwiseOr", {builder.node("Add", {size, size}), size}, {}, "next");
  const ValueId angle = builder.input("angle", {1});
  const ValueId turned = builder.node("Atan", {angle}, {}, "turned");
  const Runtime runtime = gpu_runtime();
  const Model model =
      load(runtime, builder.plan({next, turned, builder.node("Expand", {turned, size})}),
           {.states = {{"size", "next", must(runtime.make_state("size", int64s({1}, {1})))},
                       {"angle", "turned", must(runtime.make_state("angle", floats({1}, {2})))}}});
  float expected = 2;
  for (const int64_t count : {1, 3, 7, 15}) {
    expected = std::atan(expected);
    const Tensor spread = must(model.run({})).at(0);
    EXPECT_EQ(spread.size(), count);
    EXPECT_THAT(values_of<float>(spread), Each(testing::FloatEq(expected)));
  }
}

TEST_F(OnAGpu, AFaultInAnyKernelFailsItsRunAndTheNextIsRight) {
  const Tensor x = random_floats({4, 64}, 0);
  const std::vector<Tensor> expected = must(run(load(runtime_with(1), split_plan()), x));
  const Model model = load(gpu_runtime(), split_plan(), {.schedule = {.streams = 2}});
  constexpr int kKernels = 9;
  for (int kernel = 0; kernel < kKernels; ++kernel) {
    gpu.kernels_until_fault = kernel;
    EXPECT_EQ(kind_of(run(model, x)), ErrorKind::kUnavailable) << kernel;
    gpu.queues_made = 0;
    for (int round = 0; round < 3; ++round) expect_close(must(run(model, x)), expected);
    EXPECT_GT(gpu.queues_made, 0) << "the failed run's queues were used again";
  }
}

TEST_F(OnAGpu, AStateTensorOutlivesAFaultAndABrokenGpuSaysSo) {
  const Runtime runtime = gpu_runtime();
  const StateTensor cache = must(runtime.make_state("cache", floats({0, 1}, {})));
  const Model model = load(runtime, counting_plan(), {.states = {{"past", "present", cache}}});
  const auto count = [&] { return run(model, floats({1, 1}, {1})); };
  must(count());
  gpu.kernels_until_fault = 1;
  EXPECT_THAT(error_of(count()), HasSubstr("as the test asked"));
  EXPECT_EQ(must(count()).at(0).as_double(0), 3);

  gpu.faults_stick = true;
  gpu.kernels_until_fault = 0;
  EXPECT_FALSE(count());
  for (int round = 0; round < 3; ++round) EXPECT_THAT(error_of(count()), HasSubstr("an earlier kernel did"));
  EXPECT_THAT(error_of(cache.read()), HasSubstr("state 'cache': the simulated GPU failed"));
  EXPECT_THAT(error_of(runtime.recover()), HasSubstr("could not be restarted"));
}

TEST_F(OnAGpu, ADeadlineEndsALongRun) {
  const Model model = load(gpu_runtime(), slow_plan());
  const Tensor x = random_floats({kEndlessRows / 16, 256}, 0);
  must(model.describe(std::vector<NamedTensor>{{"x", x}}));
  const auto late = run(model, x, {.timeout = std::chrono::milliseconds(50)});
  EXPECT_EQ(kind_of(late), ErrorKind::kTimedOut);
}

TEST_F(OnAGpu, TheHostsMemoryIsRefusedForIt) {
  std::vector<std::byte> block(1 << 20);
  const ScratchFolder folder;
  must(write_plan(folder / "plan", split_plan()));
  EXPECT_THAT(error_of(gpu_runtime().load(folder / "plan", {.work_memory = block})),
              HasSubstr("simulated:0 has memory of its own"));
}

}  // namespace
}  // namespace cuelight::test
