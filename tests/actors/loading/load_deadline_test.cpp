#include <gmock/gmock.h>

#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Its schedule folds some 1e9 multiply-adds.
Plan slow_to_schedule() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {-1, 128});
  const ValueId weights = builder.constant(random_floats({128, 128}, 1, -0.1F, 0.1F));
  ValueId folded =
      builder.node("ConstantOfShape", {builder.node("Shape", {x})}, {{"value", floats({1}, {1})}});
  for (int layer = 0; layer < 400; ++layer) folded = builder.node("MatMul", {folded, weights});
  return builder.plan({builder.node("Add", {x, folded})});
}

TEST(LoadDeadline, EachKindOfLoadSeesItsStopTokenAndItsTimeout) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "model.plan";
  must(write_plan(path, slow_plan()));
  const Runtime runtime = runtime_with(1);
  const std::stop_source stop;
  stop.request_stop();
  for (const auto& [options, kind] :
       {std::pair(ModelOptions{.cancel = stop.get_token()}, ErrorKind::kCancelled),
        std::pair(ModelOptions{.timeout = 50us}, ErrorKind::kTimedOut),
        std::pair(ModelOptions{.timeout = 0s}, ErrorKind::kInvalid)}) {
    EXPECT_EQ(kind_of(runtime.load(path, options)), kind);
    EXPECT_EQ(kind_of(runtime.measure(path, options)), kind);
    EXPECT_EQ(kind_of(runtime.compile(path, folder / "other.plan", options)), kind);
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "other.plan"));
  must(runtime.load(path, {.timeout = std::chrono::nanoseconds::max()}));
}

TEST(LoadDeadline, ALoadThatIsStoppedInItsScheduleKeepsNoMemory) {
  const ScratchFolder folder;
  must(write_plan(folder / "model.plan", slow_plan()));
  const std::stop_source stop;
  TestSeams seams;
  seams.tap = [&](std::string_view, wire::Message::Reader message) {
    if (message.isSubmit()) stop.request_stop();
  };
  const auto state = must(Runtime::State::create({.threads = 1}, seams));
  EXPECT_THAT(error_of(Runtime(state).load(folder / "model.plan",
                                           {.input_shape = "x:1,256", .cancel = stop.get_token()})),
              HasSubstr("the load was cancelled"));
  EXPECT_EQ(state->memory.used(), 0);
}

TEST(LoadDeadline, ARunDoesNotWaitForItsScheduleAndALaterOneFindsIt) {
  const std::stop_source stop;
  TestSeams seams;
  seams.tap = [&](std::string_view, wire::Message::Reader message) {
    if (message.isSubmit()) stop.request_stop();
  };
  const auto state = must(Runtime::State::create({.threads = 1}, seams));
  const Model model = load(Runtime(state), slow_to_schedule());
  const Tensor input = random_floats({128, 128}, 1);
  EXPECT_THAT(error_of(run(model, input, {.cancel = stop.get_token()})),
              HasSubstr("its schedule was being made"));
  // Runs that are far too short to make it go on to their launch.
  EXPECT_TRUE(comes_true([&] {
    const auto ran = run(model, input, {.timeout = 2ms});
    EXPECT_TRUE(ran || ran.error().kind == ErrorKind::kTimedOut) << error_of(ran);
    return ran || ran.error().message.find("being made") == std::string::npos;
  }));
}

}  // namespace
}  // namespace cuelight::test
