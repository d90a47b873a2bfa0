#include <gmock/gmock.h>

#include <future>
#include <random>

#include "actors/support/recording_subscriber.h"
#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// "y" = "x" times a number, plus one.
Plan times_plus_one(float factor) {
  GraphBuilder builder;
  const ValueId product =
      builder.node("Mul", {builder.input("x", {-1}), builder.constant(floats({}, {factor}))});
  return builder.plan({builder.node("Add", {product, builder.constant(floats({}, {1}))}, {}, "y")});
}

std::vector<NamedTensor> as_x(const Tensor& tensor) { return {{"x", tensor}}; }

OutputBuffer y_into(std::vector<float>& values) { return {"y", std::as_writable_bytes(std::span(values))}; }

TEST(Async, AFutureAndACallbackGetTheSameResult) {
  const Model model = load(runtime_with(2), times_plus_one(2));
  std::promise<Result<Outputs>> called;
  const PendingRun pending = model.submit(
      as_x(floats({2}, {1, 2})), {}, [&](Result<Outputs> result) { called.set_value(std::move(result)); });
  EXPECT_THAT(values_of<float>(must(pending.get()).at(0)), ElementsAre(3, 5));
  EXPECT_THAT(values_of<float>(must(called.get_future().get()).at(0)), ElementsAre(3, 5));
  EXPECT_TRUE(pending.wait_for(0s));
  EXPECT_THAT(error_of(model.submit({}).get()), HasSubstr("input 'x' is missing"));
}

TEST(Async, ACallbackMayRunTheModelAndDropItsLastHandle) {
  std::promise<float> second;
  {
    const Model model = load(runtime_with(2), times_plus_one(2));
    model.submit(as_x(floats({1}, {1})), {}, [&second, model](const Result<Outputs>& first) {
      std::this_thread::sleep_for(20ms);
      second.set_value(must(run(model, first->at(0))).at(0).values<float>()[0]);
    });
  }
  EXPECT_EQ(second.get_future().get(), 7);
}

TEST(Async, ARuntimeMayEndOnAnotherThreadThanMadeIt) {
  std::optional<Model> model = load(runtime_with(1), times_plus_one(2));
  EXPECT_EQ(std::async(std::launch::async, [&] { model.reset(); }).wait_for(60s), std::future_status::ready);
}

TEST(Async, RunsOnAStreamGoInOrderAcrossModelsAndReadEachOthersBuffers) {
  const Runtime runtime = runtime_with(2);
  const std::array models = {load(runtime, times_plus_one(2)), load(runtime, times_plus_one(-0.5))};
  const auto subscriber = std::make_shared<RecordingSubscriber>();
  const Subscription watched = must(models[1].attach(subscriber));
  const Stream stream = must(runtime.make_stream());
  std::array buffers = {std::vector<float>{3}, std::vector<float>{0}};
  float expected = 3;
  for (size_t round = 0; round < 101; ++round) {
    const size_t model = round % 3 == 0;
    models[model].submit(as_x(Tensor({DType::kFloat32, {1}}, buffers[round % 2].data())),
                         {.stream = stream, .outputs = {y_into(buffers[1 - round % 2])}});
    expected = expected * (model ? -0.5F : 2) + 1;
  }
  must(stream.synchronize());
  EXPECT_EQ(buffers[1][0], expected);
  must(watched.flush());
  EXPECT_EQ(subscriber->runs.size(), 34U);
}

TEST(Async, ARunThatWaitsForEarlierOnesKeepsItsDeadlineAndCanBeCancelled) {
  const Runtime runtime = runtime_with(2);
  const Model model = load(runtime, slow_plan());
  const Stream stream = must(runtime.make_stream());
  const Tensor quick = random_floats({1, 256}, 1);
  const PendingRun endless = model.submit(as_x(random_floats({kEndlessRows, 256}, 1)), {.stream = stream});
  const PendingRun cancelled = model.submit(as_x(quick), {.stream = stream});
  const PendingRun waiting = model.submit(as_x(quick), {.stream = stream});
  EXPECT_THAT(error_of(run(model, quick, {.timeout = 20ms, .stream = stream})),
              HasSubstr("deadline of 0.02 s; it waited for earlier runs on its stream"));
  cancelled.cancel();
  EXPECT_EQ(cancelled.get().error().kind, ErrorKind::kCancelled);
  EXPECT_FALSE(waiting.wait_for(0s));
  endless.cancel();
  must(waiting.get());
}

TEST(OutputBuffers, AreWrittenInPlaceHereAndOnWorkersOrRefusedWithTheCause) {
  SmallCluster cluster(1);
  for (const Model& model :
       {load(runtime_with(1), times_plus_one(2)), must(cluster.place(times_plus_one(2)))}) {
    std::vector<float> oversized(3, -1);
    const Tensor x = floats({2}, {1, 2});
    const Outputs outputs = must(model.run(as_x(x), {.outputs = {y_into(oversized)}}));
    EXPECT_EQ(outputs.at(0).values<float>().data(), oversized.data());
    EXPECT_THAT(oversized, ElementsAre(3, 5, -1));

    const auto error_with = [&](std::vector<OutputBuffer> buffers, const Tensor& input) {
      return error_of(model.run(as_x(input), {.outputs = std::move(buffers)}));
    };
    const std::span<std::byte> bytes = y_into(oversized).bytes;
    EXPECT_THAT(error_with({{"y", bytes.first(7)}}, x), HasSubstr("has 7 bytes, and its float32[2] needs 8"));
    EXPECT_THAT(error_with({{"y", {}}}, x), HasSubstr("has 0 bytes"));
    EXPECT_THAT(error_with({{"y", bytes.subspan(1)}}, x), HasSubstr("not aligned"));
    EXPECT_THAT(error_with({{"z", bytes}}, x), HasSubstr("'z', which is no output"));
    EXPECT_THAT(error_with({{"y", bytes}}, outputs[0]), HasSubstr("overlaps an input"));
  }
}

TEST(OutputBuffers, OfStringsHoldTheTextToo) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {-1}, DType::kString);
  const Model model = load(runtime_with(1), builder.plan({builder.node("Identity", {x}, {}, "y")}));
  const Tensor words = strings({2}, {"one", "two"});
  std::array<uint64_t, 3> buffer{};
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(buffer));
  const Outputs outputs = must(model.run(as_x(words), {.outputs = {{"y", bytes}}}));
  EXPECT_EQ(outputs.at(0).data(), bytes.data());
  EXPECT_TRUE(same_bits(outputs[0], words));
  EXPECT_THAT(error_of(model.run(as_x(words), {.outputs = {{"y", bytes.first(21)}}})), HasSubstr("needs 22"));

  buffer[0] = 7;
  EXPECT_THAT(error_of(model.run(as_x(outputs[0]))), HasSubstr("input 'x': string[2] is malformed"));
}

TEST(Unload, WaitsForRunsOrCancelsThemAndLeavesTheHandleHarmless) {
  const auto state = must(Runtime::State::create({.threads = 2}));
  for (const Model::Runs runs : {Model::Runs::kAwait, Model::Runs::kCancel}) {
    const Model model = load(Runtime(state), slow_plan());
    const Tensor input = random_floats({runs == Model::Runs::kAwait ? 2 : kEndlessRows, 256}, 1);
    std::vector<PendingRun> pending;
    pending.reserve(6);
    for (int count = 0; count < 6; ++count) pending.push_back(model.submit(as_x(input)));
    model.unload(runs);
    EXPECT_EQ(state->memory.used(), 0);
    for (const PendingRun& ended : pending) {
      ASSERT_TRUE(ended.wait_for(0s));
      EXPECT_THAT(error_of(ended.get()),
                  HasSubstr(runs == Model::Runs::kAwait ? "no error" : "being unloaded"));
    }
    model.unload();
    EXPECT_EQ(model.info().inputs.at(0).name, "x");
    for (const std::string& error :
         {error_of(run(model, input)), error_of(model.describe(as_x(input))), error_of(model.parts()),
          error_of(model.attach(std::make_shared<RecordingSubscriber>()))}) {
      EXPECT_EQ(error, "the model has been unloaded");
    }
  }
}

TEST(Async, ARuntimeOutlastsTheScheduleOfACancelledRun) {
  std::promise<void> loop_begun, device_quit;
  std::atomic<bool> has_begun = false;
  std::atomic<bool> was_checked = false;
  TestSeams seams;
  seams.tap = [&, quit = device_quit.get_future().share()](std::string_view actor,
                                                           wire::Message::Reader message) {
    if (message.isQuit() && actor.starts_with("device")) device_quit.set_value();
    if (message.isCheckGraph()) was_checked = true;
    if (!message.isBeginLoop() || has_begun.exchange(true)) return;
    loop_begun.set_value();
    quit.wait_for(300ms);  // A runtime that did not wait would have ended its device by then.
  };
  {
    const auto state = must(Runtime::State::create({.threads = 1}, std::move(seams)));
    const Model model = load(Runtime(state), times_plus_one(2));
    const PendingRun pending = model.submit(as_x(floats({3}, {1, 2, 3})));
    loop_begun.get_future().wait();
    state->services.scheduler.lend(RunId{}, [&] { pending.cancel(); });  // The actors' own thread is held up.
    pending.wait_for(60s);
  }
  EXPECT_TRUE(was_checked);
}

TEST(Unload, SixteenThreadsThatLoadRunCancelAndUnloadGetRightAnswersOrCleanErrors) {
  const Runtime runtime = must(Runtime::create({.threads = 2, .log_level = LogLevel::kOff}));
  const ScratchFolder folder;
  must(write_plan(folder / "model.plan", times_plus_one(3)));
  const Stream stream = must(runtime.make_stream());
  std::mutex mutex;
  const auto locked = [&](auto use) {
    const std::lock_guard lock(mutex);
    return use();
  };
  std::vector<Model> shared(3, must(runtime.load(folder / "model.plan")));
  std::atomic<int> right = 0;
  std::atomic<int> refused = 0;
  const auto check = [&](const Result<Outputs>& result, size_t size, float value) {
    if (result) {
      EXPECT_EQ(values_of<float>(result->at(0)), std::vector<float>(size, 3 * value + 1));
    } else {
      EXPECT_THAT(result.error().message, testing::ContainsRegex("unloaded|cancelled|restarted"));
    }
    ++(result ? right : refused);
  };

  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 16; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 150; ++round) {
        const size_t slot = random() % shared.size();
        const Model model = locked([&] { return shared[slot]; });
        const size_t size = 1 + random() % 5 * 9000;
        const auto value = static_cast<float>(round);
        const auto inputs = as_x(floats({static_cast<int64_t>(size)}, std::vector<float>(size, value)));
        const RunOptions options{.stream = random() % 4 == 0 ? std::optional(stream) : std::nullopt};
        const unsigned action = random() % 40;
        if (action < 4) {
          Model fresh = must(runtime.load(folder / "model.plan"));
          locked([&] { std::swap(shared[slot], fresh); });
          if (action < 3) fresh.unload(action == 0 ? Model::Runs::kAwait : Model::Runs::kCancel);
        } else if (action == 4) {
          seed % 4 == 0 ? must(runtime.recover()) : runtime.trim();
        } else if (action < 20) {
          check(model.run(inputs, options), size, value);
        } else {
          const PendingRun pending = model.submit(inputs, options);
          if (action < 28) pending.cancel();
          check(pending.get(), size, value);
        }
      }
    });
  }
  threads.clear();
  EXPECT_GT(right, 200);
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace cuelight::test
