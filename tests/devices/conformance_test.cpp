// What any device must do. CUELIGHT_TEST_DEVICE names one to test in place of the list at the end.

#include <gmock/gmock.h>

#include <future>
#include <set>

#include "cuelight/devices/device.h"
#include "support/compiling.h"
#include "support/random_graph.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Does by hand what the actors do.
class DeviceHarness {
 public:
  DeviceHarness(const std::string& name, int cores)
      : device(must(open_device(name, cores))), binder_(device->make_binder(nullptr)) {}

  struct Run {
    std::shared_ptr<const BoundSchedule> bound;
    Feeds feeds;
    Arena arena;
    std::vector<Tensor> outputs;
    std::vector<EventFlag> flags;
    std::vector<EventFlag*> events;
    std::shared_ptr<std::atomic<int>> announced = std::make_shared<std::atomic<int>>();
    std::unique_ptr<DeviceRun> work;

    const Wiring& wiring() const { return bound->schedule().wiring; }

    // Every wait is then in memory, with the launch's cores held.
    Status execute(StreamId stream = {}) const {
      for (const LaunchId launch : wiring().streams[stream]) {
        CUELIGHT_TRY(work->execute(launch, 0, wiring().launches[launch].steps.size()));
      }
      return {};
    }
  };

  // A harness serves one graph. It uses one stream unless the plan asks for more.
  Run begin(Plan plan, const Feeds& feeds) {
    plan.options.schedule.streams = plan.options.schedule.streams.value_or(1);
    const Signature signature = must(signature_of(feeds, find_shape_inputs(*plan.graph)));
    Program program = must(make_program(plan, signature, device->target()));
    const std::unique_ptr<BoundProgram> kernels = must(binder_->bind(program));
    Schedule schedule =
        must(schedule_program(plan, std::move(program), device->target(), {kernels->widths()}));
    return begin(std::move(*kernels).place(std::move(schedule)), feeds);
  }

  Run begin(const std::shared_ptr<const BoundSchedule>& bound, const Feeds& feeds) const {
    const Schedule& schedule = bound->schedule();
    Run run{bound, feeds, must(device->allocate(bound->arena_bytes()))};
    for (const SlotId output : schedule.program.outputs) {
      Tensor& tensor = run.outputs.emplace_back(must(Tensor::allocate(schedule.program.type_of(output))));
      std::fill_n(tensor.mutable_data(), tensor.bytes().size(), std::byte{0xff});
    }
    run.flags = std::vector<EventFlag>(schedule.wiring.events.size());
    for (EventFlag& flag : run.flags) run.events.push_back(&flag);
    run.work = bound->begin_run({run.arena, run.feeds, run.outputs, run.events,
                                 [count = run.announced](EventId) { ++*count; }, observer});
    return run;
  }

  std::future<Status> start(const Run& run, StreamId stream = {}) const {
    const auto task =
        std::make_shared<std::packaged_task<Status()>>([&run, stream] { return run.execute(stream); });
    std::future<Status> ended = task->get_future();
    device->start([task] { (*task)(); });
    return ended;
  }

  std::vector<Tensor> run(const Plan& plan, const Feeds& feeds) {
    const Run run = begin(plan, feeds);
    must(run.execute());
    return run.outputs;
  }

  std::unique_ptr<Device> device;
  StepObserver* observer = nullptr;

 private:
  std::unique_ptr<Binder> binder_;
};

class Conformance : public testing::TestWithParam<std::string> {};

TEST_P(Conformance, RandomGraphsAreRightAndHaveTheSameBitsOnAnyCores) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    const RandomGraph graph = random_graph(seed, 24, 700, 48);
    const std::vector<Tensor> alone = DeviceHarness(GetParam(), 1).run(graph.plan, {graph.input});
    for (size_t index = 0; index < alone.size(); ++index)
      EXPECT_TRUE(is_close(alone[index], graph.outputs[index])) << seed;
    for (const int cores : {2, 5, 8}) {
      EXPECT_TRUE(std::ranges::equal(DeviceHarness(GetParam(), cores).run(graph.plan, {graph.input}), alone,
                                     same_bits))
          << seed;
    }
  }
}

Tensor small_integers(const Shape& shape, unsigned seed) {
  std::vector<float> values = values_of<float>(random_floats(shape, seed, -1.5F, 1.5F));
  for (float& value : values) value = std::nearbyint(value);
  return floats(shape, values);
}

// All its tensors hold whole numbers under 2048, which float16 has exactly. `type` is ONNX's number.
Plan integral_network(int64_t type) {
  GraphBuilder builder;
  const auto cast = [&](ValueId value, int64_t to) { return builder.node("Cast", {value}, {{"to", to}}); };
  unsigned seed = 0;
  const auto weight = [&](const Shape& shape) {
    return cast(builder.constant(small_integers(shape, ++seed)), type);
  };
  const ValueId three = cast(builder.constant(floats({}, {3})), type);
  ValueId x = cast(builder.input("x", {2, 16, 9, 8}), type);
  for (const auto& [size, group, dilation] :
       {std::array<int64_t, 3>{3, 1, 1}, {1, 1, 1}, {3, 16, 1}, {3, 2, 2}}) {
    x = builder.node(
        "Conv", {x, weight({16, 16 / group, size, size}), weight({16})},
        {{"group", group}, {"dilations", Shape(2, dilation)}, {"pads", Shape(4, size / 2 * dilation)}});
    x = builder.node("Sub", {builder.node("Min", {builder.node("Abs", {x}), three}), weight({16, 1, 1})});
  }
  x = builder.node("Flatten", {builder.node("MatMul", {x, weight({2, 16, 8, 2})})}, {{"axis", int64_t{2}}});
  return builder.plan(
      {cast(builder.node("Gemm", {x, weight({5, 18}), weight({5})}, {{"transB", int64_t{1}}}), 1)});
}

TEST_P(Conformance, Float16IsExactOnWholeNumbers) {
  const Tensor x = small_integers({2, 16, 9, 8}, 0);
  const std::vector<float> exact =
      values_of<float>(DeviceHarness("cpu", 1).run(integral_network(1), {x}).at(0));
  ASSERT_GT(std::set(exact.begin(), exact.end()).size(), 20);
  EXPECT_EQ(values_of<float>(DeviceHarness(GetParam(), 2).run(integral_network(10), {x}).at(0)), exact);
}

TEST_P(Conformance, OneScheduleServesRunsOnTheDevicesOwnThreadsAtOnce) {
  constexpr int kRuns = 4;
  const RandomGraph graph = random_graph(7, 40, 4, 16);
  DeviceHarness harness(GetParam(), kRuns);
  const auto bound = harness.begin(graph.plan, {graph.input}).bound;
  for (const Launch& launch : bound->schedule().wiring.launches) ASSERT_EQ(launch.cores, 1);

  std::vector<DeviceHarness::Run> runs;
  runs.reserve(kRuns);
  std::vector<std::future<Status>> ended;
  ended.reserve(kRuns);
  for (int index = 0; index < kRuns; ++index) {
    ended.push_back(harness.start(runs.emplace_back(harness.begin(bound, {graph.input}))));
  }
  for (int index = 0; index < kRuns; ++index) {
    must(ended[index].get());
    EXPECT_TRUE(is_close(runs[index].outputs.back(), graph.outputs.back()));
  }
}

TEST_P(Conformance, StreamsMeetThroughEventsInMemory) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    RandomGraph graph = random_graph(seed, 30, seed % 2 ? 700 : 4, 24);
    const std::vector<Tensor> alone = DeviceHarness(GetParam(), 1).run(graph.plan, {graph.input});
    graph.plan.options.schedule = {.streams = 3, .core_limits = {{".", 2}}};
    DeviceHarness harness(GetParam(), 9);
    const DeviceHarness::Run run = harness.begin(graph.plan, {graph.input});
    ASSERT_FALSE(run.events.empty());
    std::vector<std::future<Status>> streams;
    for (const StreamId stream : run.wiring().streams.ids()) streams.push_back(harness.start(run, stream));
    for (std::future<Status>& stream : streams) must(stream.get());
    EXPECT_TRUE(std::ranges::equal(run.outputs, alone, same_bits)) << seed;

    const auto is_announced = [&](const Event& event) {
      const LaunchId launch = run.bound->schedule().placement.tasks[event.step].launch;
      return !event.listeners.empty() && run.wiring().launches[launch].steps.back() != event.step;
    };
    EXPECT_EQ(*run.announced, std::ranges::count_if(run.wiring().events, is_announced));
  }
}

TEST_P(Conformance, StopWakesALaunchThatWaitsAndItSaysForWhat) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {4});
  const ValueId left = builder.node("Sin", {x}, {}, "left");
  Plan plan = builder.plan({builder.node("Add", {left, builder.node("Cos", {x}, {}, "right")}, {}, "join")});
  plan.options.schedule.streams = 2;
  DeviceHarness harness(GetParam(), 2);
  const DeviceHarness::Run run = harness.begin(plan, {random_floats({4}, 1)});
  std::future<Status> ended = harness.start(run);
  ASSERT_EQ(ended.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  run.work->stop();
  EXPECT_THAT(
      error_of(ended.get()),
      HasSubstr("node 'join' (Add), waited for event 0 from task 0, node 'right' (Cos), on stream 1"));
}

TEST_P(Conformance, TheObserverReadsAndScansEachStepsOutputInOnnxLayout) {
  struct Reader final : StepObserver {
    void step_begins(StepId) override { ++begun; }
    void step_ended(StepId step, const StepMemory& memory, const Status&) override {
      const SlotId output = program->steps[step].outputs[0];
      tensors.push_back(values_of<float>(must(memory.read(output))));
      hits.push_back(memory.has_non_finite(output));
    }
    const Program* program = nullptr;
    int begun = 0;
    std::vector<std::vector<float>> tensors;
    std::vector<bool> hits;
  } reader;
  GraphBuilder builder;
  const ValueId x = builder.input("x", {1, 2, 1, 2});
  const ValueId same = builder.node("MaxPool", {x}, {{"kernel_shape", std::vector<int64_t>{1, 1}}});
  DeviceHarness harness(GetParam(), 1);
  harness.observer = &reader;
  const DeviceHarness::Run run =
      harness.begin(builder.plan({builder.node("Reciprocal", {same})}), {floats({1, 2, 1, 2}, {1, 2, 4, 0})});
  reader.program = &run.bound->schedule().program;
  must(run.execute());
  EXPECT_EQ(reader.begun, 4);
  EXPECT_THAT(reader.hits, ElementsAre(false, false, true, true));
  EXPECT_THAT(reader.tensors.at(2), ElementsAre(1, 0.5, 0.25, INFINITY));
}

TEST_P(Conformance, AnOverrideIsNotHiddenByPackedWeights) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {1, 2});
  const Plan plan =
      builder.plan({builder.node("MatMul", {x, builder.input_with_default("w", floats({2, 1}, {1, 1}))})});
  DeviceHarness harness(GetParam(), 2);
  const DeviceHarness::Run with_default = harness.begin(plan, {floats({1, 2}, {3, 4}), std::nullopt});
  EXPECT_THAT(values_of<float>(harness.run(plan, {floats({1, 2}, {3, 4}), floats({2, 1}, {10, 100})})[0]),
              ElementsAre(430));
  must(with_default.execute());
  EXPECT_THAT(values_of<float>(with_default.outputs[0]), ElementsAre(7));
}

TEST_P(Conformance, WritesTheOutputOfAnEmptyProduct) {
  GraphBuilder builder;
  const ValueId a = builder.input("a", {300, 0});
  const Plan plan = builder.plan({builder.node("MatMul", {a, builder.input("b", {0, 300})})});
  const Tensor product =
      DeviceHarness(GetParam(), 2).run(plan, {floats({300, 0}, {}), floats({0, 300}, {})})[0];
  EXPECT_THAT(values_of<float>(product), testing::Each(0));
}

TEST_P(Conformance, AFailedStepNamesItsNodeAndFirstFaultAndTheDeviceGoesOn) {
  GraphBuilder builder;
  const ValueId table = builder.constant(random_floats({10, 512}, 1));
  const Plan plan = builder.plan(
      {builder.node("Gather", {table, builder.input("ids", {2000}, DType::kInt64)}, {}, "lookup")});
  std::vector<int64_t> ids(2000, 3);
  const Tensor good = int64s({2000}, ids);
  ids[700] = 77;
  ids[1001] = 88;
  DeviceHarness harness(GetParam(), 4);
  EXPECT_THAT(
      error_of(harness.begin(plan, {int64s({2000}, ids)}).execute()),
      testing::AllOf(HasSubstr("node 'lookup' (Gather)"), HasSubstr("stream 0, task 0"), HasSubstr("77")));
  EXPECT_EQ(harness.run(plan, {good})[0].values<float>()[0],
            random_floats({10, 512}, 1).values<float>()[3 * 512]);
}

TEST_P(Conformance, StopEndsALaunchFromAnotherThread) {
  DeviceHarness harness(GetParam(), 2);
  const DeviceHarness::Run run = harness.begin(slow_plan(), {random_floats({kEndlessRows, 256}, 2)});
  std::future<Status> ended = std::async(std::launch::async, [&] { return run.execute(); });
  ASSERT_EQ(ended.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  run.work->stop();
  const Status status = ended.get();
  ASSERT_FALSE(status);
  EXPECT_EQ(status.error().kind, ErrorKind::kCancelled);
}

TEST_P(Conformance, RefusesMoreMemoryThanThereIs) {
  EXPECT_THAT(error_of(DeviceHarness(GetParam(), 1).device->allocate(size_t{1} << 60)),
              HasSubstr("out of memory"));
}

std::vector<std::string> devices_to_test() {
  if (const char* chosen = std::getenv("CUELIGHT_TEST_DEVICE")) return {chosen};
  return {"cpu", "simulated:0"};
}

INSTANTIATE_TEST_SUITE_P(Devices, Conformance, testing::ValuesIn(devices_to_test()));

}  // namespace
}  // namespace cuelight::test
