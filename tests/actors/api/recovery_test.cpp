#include <gmock/gmock.h>

#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;

// A CPU that can be made to fail in a launch, and that refuses all it made before its restart.
class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(std::unique_ptr<Device> cpu) : cpu_(std::move(cpu)) {}

  std::string name() const override { return "faulty"; }
  std::string instruction_set() const override { return cpu_->instruction_set(); }
  const Target& target() const override { return cpu_->target(); }
  Result<Arena> allocate(size_t bytes) override { return cpu_->allocate(bytes); }
  std::unique_ptr<Binder> make_binder(std::shared_ptr<WeightSpace> space) override {
    return std::make_unique<FaultyBinder>(*this, cpu_->make_binder(std::move(space)));
  }
  void start(std::function<void()> work) override { cpu_->start(std::move(work)); }
  bool has_failed() const override { return is_failed_; }

  std::atomic<int> launches_until_failure = -1;
  std::atomic<int> failing_restarts = 0;
  std::atomic<int> stale_uses = 0;

 private:
  struct FaultyRun final : DeviceRun {
    FaultyRun(FaultyDevice& owner, std::unique_ptr<DeviceRun> real) : device(owner), run(std::move(real)) {}
    Status execute(LaunchId launch, size_t begin, size_t end) override {
      if (device.launches_until_failure-- == 0) device.is_failed_ = true;
      return device.is_failed_ ? unavailable("the device has fallen off its bus")
                               : run->execute(launch, begin, end);
    }
    void stop() override { run->stop(); }

    FaultyDevice& device;
    std::unique_ptr<DeviceRun> run;
  };

  struct FaultySchedule final : BoundSchedule {
    FaultySchedule(FaultyDevice& owner, uint64_t made_in, std::shared_ptr<BoundSchedule> real)
        : BoundSchedule(real->schedule()), device(owner), generation_made(made_in), bound(std::move(real)) {}
    std::string device_of(StepId /*step*/) const override { return device.name(); }
    std::unique_ptr<DeviceRun> begin_run(RunOperands operands) const override {
      device.stale_uses += generation_made != device.generation() ||
                           (operands.arena.memory && operands.arena.generation != generation_made);
      return std::make_unique<FaultyRun>(device, bound->begin_run(std::move(operands)));
    }

    FaultyDevice& device;
    uint64_t generation_made;
    std::shared_ptr<BoundSchedule> bound;
  };

  struct FaultyProgram final : BoundProgram {
    FaultyProgram(FaultyDevice& owner, uint64_t made_in, std::unique_ptr<BoundProgram> real)
        : device(owner), generation_made(made_in), program(std::move(real)) {}
    Table<StepId, int64_t> widths() const override { return program->widths(); }
    std::shared_ptr<BoundSchedule> place(Schedule schedule) && override {
      return std::make_shared<FaultySchedule>(device, generation_made,
                                              std::move(*program).place(std::move(schedule)));
    }

    FaultyDevice& device;
    uint64_t generation_made;
    std::unique_ptr<BoundProgram> program;
  };

  struct FaultyBinder final : Binder {
    FaultyBinder(FaultyDevice& owner, std::unique_ptr<Binder> real)
        : device(owner), binder(std::move(real)) {}
    Result<std::unique_ptr<BoundProgram>> bind(const Program& program) override {
      CUELIGHT_ASSIGN(auto bound, binder->bind(program));
      return std::make_unique<FaultyProgram>(device, generation_made, std::move(bound));
    }

    FaultyDevice& device;
    uint64_t generation_made = device.generation();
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

struct FaultyRuntime {
  explicit FaultyRuntime(std::optional<uint64_t> seed) {
    TestSeams seams{.seed = seed};
    seams.wrap_device = [this](std::unique_ptr<Device> cpu) {
      auto faulty = std::make_unique<FaultyDevice>(std::move(cpu));
      device = faulty.get();
      return faulty;
    };
    state = must(Runtime::State::create({.threads = 2, .log_level = LogLevel::kOff}, std::move(seams)));
  }

  FaultyDevice* device = nullptr;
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
    const FaultyRuntime faulty(seed < 50 ? std::optional<uint64_t>(seed) : std::nullopt);
    const Runtime runtime(faulty.state);
    const Stream stream = must(runtime.make_stream());
    const ModelOptions options{.schedule = {.streams = 2}, .pool = must(runtime.make_pool({.streams = 4}))};
    const std::array models = {load(runtime, two_products(), options),
                               load(runtime, two_products(), options)};
    faulty.device->launches_until_failure = seed % 10;
    std::vector<PendingRun> pending;
    faulty.state->services.scheduler.lend({}, [&] {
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
    ASSERT_EQ(faulty.device->generation(), 1);
    ASSERT_EQ(faulty.device->stale_uses, 0);
  }
}

TEST(Recovery, ARestartThatFailsIsReportedAndTriedAgain) {
  const FaultyRuntime faulty(1);
  const Runtime runtime(faulty.state);
  const Model model = load(runtime, two_products());
  faulty.device->failing_restarts = 2;
  EXPECT_THAT(error_of(runtime.recover()),
              HasSubstr("device faulty could not be restarted: it does not answer"));
  EXPECT_THAT(error_of(run(model, random_floats({2, 16}, 3))), HasSubstr("could not be restarted"));
  must(run(model, random_floats({2, 16}, 3)));
  EXPECT_EQ(faulty.device->stale_uses, 0);
}

}  // namespace
}  // namespace cuelight::test
