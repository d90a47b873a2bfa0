#include <gmock/gmock.h>

#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;

// A CPU that can be made to fail in a launch, and that refuses all it made before its restart.
class FrailDevice final : public Device {
 public:
  explicit FrailDevice(std::unique_ptr<Device> cpu) : cpu_(std::move(cpu)) {}

  std::string name() const override { return "frail"; }
  std::string instruction_set() const override { return cpu_->instruction_set(); }
  const Target& target() const override { return cpu_->target(); }
  Result<Arena> allocate(size_t bytes) override { return cpu_->allocate(bytes); }
  std::unique_ptr<Binder> make_binder(std::shared_ptr<WeightSpace> space) override {
    return std::make_unique<FrailBinder>(*this, cpu_->make_binder(std::move(space)));
  }
  void start(std::function<void()> work) override { cpu_->start(std::move(work)); }
  bool has_failed() const override { return is_failed_; }

  std::atomic<int> launches_until_failure = -1;
  std::atomic<int> failing_restarts = 0;
  std::atomic<int> stale_uses = 0;

 private:
  struct FrailRun final : DeviceRun {
    FrailRun(FrailDevice& owner, std::unique_ptr<DeviceRun> real) : device(owner), run(std::move(real)) {}
    Status execute(LaunchId launch, size_t begin, size_t end) override {
      if (device.launches_until_failure-- == 0) device.is_failed_ = true;
      return device.is_failed_ ? unavailable("the device has fallen off its bus")
                               : run->execute(launch, begin, end);
    }
    void stop() override { run->stop(); }

    FrailDevice& device;
    std::unique_ptr<DeviceRun> run;
  };

  struct FrailSchedule final : BoundSchedule {
    FrailSchedule(FrailDevice& owner, uint64_t made_in, std::shared_ptr<BoundSchedule> real)
        : BoundSchedule(real->schedule()), device(owner), life(made_in), bound(std::move(real)) {}
    std::string device_of(StepId /*step*/) const override { return device.name(); }
    std::unique_ptr<DeviceRun> begin_run(RunOperands operands) const override {
      device.stale_uses +=
          life != device.generation() || (operands.arena.memory && operands.arena.generation != life);
      return std::make_unique<FrailRun>(device, bound->begin_run(std::move(operands)));
    }

    FrailDevice& device;
    uint64_t life;
    std::shared_ptr<BoundSchedule> bound;
  };

  struct FrailProgram final : BoundProgram {
    FrailProgram(FrailDevice& owner, uint64_t made_in, std::unique_ptr<BoundProgram> real)
        : device(owner), life(made_in), program(std::move(real)) {}
    Table<StepId, int64_t> widths() const override { return program->widths(); }
    std::shared_ptr<BoundSchedule> place(Schedule schedule) && override {
      return std::make_shared<FrailSchedule>(device, life, std::move(*program).place(std::move(schedule)));
    }

    FrailDevice& device;
    uint64_t life;
    std::unique_ptr<BoundProgram> program;
  };

  struct FrailBinder final : Binder {
    FrailBinder(FrailDevice& owner, std::unique_ptr<Binder> real) : device(owner), binder(std::move(real)) {}
    Result<std::unique_ptr<BoundProgram>> bind(const Program& program) override {
      CUELIGHT_ASSIGN(auto bound, binder->bind(program));
      return std::make_unique<FrailProgram>(device, life, std::move(bound));
    }

    FrailDevice& device;
    uint64_t life = device.generation();
    std::unique_ptr<Binder> binder;
  };

  Status reset() override {
    if (failing_restarts-- > 0) return unavailable("it does not answer");
    is_failed_ = false;
    return {};
  }

  std::unique_ptr<Device> cpu_;
  std::atomic<bool> is_failed_ = false;
};

struct FrailRuntime {
  explicit FrailRuntime(std::optional<uint64_t> seed) {
    TestSeams seams{.seed = seed};
    seams.wrap_device = [this](std::unique_ptr<Device> cpu) {
      auto frail = std::make_unique<FrailDevice>(std::move(cpu));
      device = frail.get();
      return frail;
    };
    state = must(Runtime::State::create({.threads = 2, .log_level = LogLevel::kOff}, std::move(seams)));
  }

  FrailDevice* device = nullptr;
  std::shared_ptr<Runtime::State> state;
};

Plan two_products() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {2, 16});
  const auto product = [&](unsigned seed) {
    return builder.node("MatMul", {x, builder.constant(random_floats({16, 16}, seed))});
  };
  return builder.plan({builder.node("Max", {product(1), product(2)})});
}

TEST(Recovery, AFailureAtAnyStepEndsOnlyTheRunsOnTheDeviceAndAllHandlesGoOn) {
  const std::vector<NamedTensor> inputs = {{"x", random_floats({2, 16}, 3)}};
  const Tensor expected = must(load(runtime_with(1), two_products()).run(inputs)).at(0);
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const FrailRuntime frail(seed < 50 ? std::optional<uint64_t>(seed) : std::nullopt);
    const Runtime runtime(frail.state);
    const Stream stream = must(runtime.make_stream());
    const ModelOptions options{.schedule = {.streams = 2}, .pool = must(runtime.make_pool({.streams = 4}))};
    const std::array models = {load(runtime, two_products(), options),
                               load(runtime, two_products(), options)};
    frail.device->launches_until_failure = seed % 10;
    std::vector<PendingRun> pending;
    frail.state->services.scheduler.lend({}, [&] {
      for (size_t call = 0; call < 8; ++call)
        pending.push_back(models[call % 2].submit(
            inputs, {.stream = call % 4 == 0 ? std::optional(stream) : std::nullopt}));
    });
    int failures = 0;
    for (const PendingRun& ended : pending) {
      const Result<Outputs> result = ended.get();
      failures += !result;
      ASSERT_TRUE(result ? same_bits(result->at(0), expected)
                         : result.error().kind == ErrorKind::kUnavailable)
          << error_of(result);
    }
    ASSERT_THAT(failures, testing::AllOf(testing::Ge(1), testing::Le(2)));  // The pool holds two runs.
    for (const Model& model : models)
      ASSERT_TRUE(same_bits(must(model.run(inputs, {.stream = stream})).at(0), expected));
    ASSERT_EQ(frail.device->generation(), 1);
    ASSERT_EQ(frail.device->stale_uses, 0);
  }
}

TEST(Recovery, ARestartThatFailsIsReportedAndTriedAgain) {
  const FrailRuntime frail(1);
  const Runtime runtime(frail.state);
  const Model model = load(runtime, two_products());
  frail.device->failing_restarts = 2;
  EXPECT_THAT(error_of(runtime.recover()),
              HasSubstr("device frail could not be restarted: it does not answer"));
  EXPECT_THAT(error_of(run(model, random_floats({2, 16}, 3))), HasSubstr("could not be restarted"));
  must(run(model, random_floats({2, 16}, 3)));
  EXPECT_EQ(frail.device->stale_uses, 0);
}

}  // namespace
}  // namespace cuelight::test
