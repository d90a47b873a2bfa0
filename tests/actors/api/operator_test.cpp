#include <gmock/gmock.h>

#include "actors/support/recording_subscriber.h"
#include "actors/support/small_cluster.h"
#include "cuelight/actors/api/operator_cache.h"

namespace cuelight::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Operands = std::vector<std::optional<Tensor>>;

Operator leaky(float alpha) { return {.op = "LeakyRelu", .attributes = {{"alpha", alpha}}}; }

Model load_for(const Runtime& runtime, const Operator& op, DType type = DType::kFloat32) {
  return must(runtime.load_operator(op, std::vector<std::optional<DType>>{type}));
}

std::vector<float> first_output(const Runtime& runtime, const Operator& op, const Operands& inputs) {
  return values_of<float>(must(runtime.run_operator(op, inputs)).at(0));
}

size_t models_in(Runtime::State& state) {
  const std::lock_guard lock(state.models_mutex);
  return state.models.size();
}

TEST(SingleOperators, GiveAnswersThatAreKnown) {
  const Tensor square = floats({2, 2}, {1, -2, 3, 4});
  const Tensor image = floats({1, 1, 2, 2}, {1, -2, 3, 4});
  const std::vector<std::tuple<Operator, Operands, std::vector<Tensor>>> cases = {
      {{"Add"}, {square, floats({2}, {10, 20})}, {floats({2, 2}, {11, 18, 13, 24})}},
      {{"Add"}, {floats({0}, {}), floats({}, {1})}, {floats({0}, {})}},
      {{"Add"}, {int64s({1}, {1}), int64s({}, {2})}, {int64s({1}, {3})}},
      {{"MatMul"}, {square, square}, {floats({2, 2}, {-5, -10, 15, 10})}},
      {{"Conv"}, {image, image, floats({1}, {0.5})}, {floats({1, 1, 1, 1}, {30.5})}},
      {{"Clip"}, {square, std::nullopt, floats({}, {2})}, {floats({2, 2}, {1, -2, 2, 2})}},
      {{"Clip", {{"min", 0.0F}}, 1, 10}, {square}, {floats({2, 2}, {1, 0, 3, 4})}},
      {{"Split", {{"axis", int64_t{1}}, {"num_outputs", int64_t{2}}}, 2},
       {square},
       {floats({2, 1}, {1, 3}), floats({2, 1}, {-2, 4})}},
      {{"Reshape"}, {square, int64s({1}, {-1})}, {square.reshaped({4})}},
      {{"Reshape"}, {square, int64s({2}, {4, 1})}, {square.reshaped({4, 1})}},
      {{"Identity"}, {square}, {square}},
      {{"Shape"}, {image}, {int64s({4}, {1, 1, 2, 2})}},
      {{"ConstantOfShape", {{"value", floats({1}, {7})}}}, {int64s({1}, {2})}, {floats({2}, {7, 7})}},
      {{"ConstantOfShape", {{"value", floats({1}, {8})}}}, {int64s({1}, {2})}, {floats({2}, {8, 8})}},
  };
  const SmallCluster cluster(std::nullopt);
  for (const Runtime& runtime : {runtime_with(2), Runtime(cluster.state)}) {
    for (const auto& [op, inputs, expected] : cases) {
      const Result<Outputs> outputs = runtime.run_operator(op, inputs);
      ASSERT_TRUE(outputs) << op.op << ": " << error_of(outputs);
      EXPECT_TRUE(std::ranges::equal(*outputs, expected, same_bits)) << op.op;
    }
  }
}

TEST(SingleOperators, NameThemselvesInErrors) {
  const Tensor x = floats({2}, {1, 2});
  const std::vector<std::tuple<Operator, Operands, std::string>> cases = {
      {{"Rellu"}, {x}, "did you mean 'Relu'"},
      {{"Relu", {}, 1, 99}, {x}, "not at 99"},
      {{"Relu", {}, SIZE_MAX}, {x}, "the most is 1"},
      {{"Relu", {}, 0}, {x}, "0 outputs"},
      {{"Add"}, {x}, "must have 2"},
      {{"Add"}, {std::nullopt, x}, "input 0 is omitted"},
      {{"Add"}, {x, floats({3}, {1, 2, 3})}, "[3]"},
      {{"LeakyRelu", {{"alpah", 1.0F}}}, {x}, "did you mean 'alpha'"},
      {{"LeakyRelu", {{"alpha", int64_t{1}}}}, {x}, "must be a float"},
      {{"ConstantOfShape", {{"value", Tensor({DType::kFloat32, {1}}, nullptr)}}}, {x}, "no memory"},
  };
  const Runtime runtime = runtime_with(1);
  for (const auto& [op, inputs, expected] : cases)
    EXPECT_THAT(error_of(runtime.run_operator(op, inputs)),
                AllOf(HasSubstr("'" + op.op + "'"), HasSubstr(expected)));
}

TEST(SingleOperators, AreCachedByTheirExactBitsAndTypes) {
  const Runtime runtime = runtime_with(1);
  const auto identity = [&](const Operator& op, DType type = DType::kFloat32) {
    return &load_for(runtime, op, type).info();
  };
  EXPECT_EQ(identity(leaky(NAN)), identity(leaky(NAN)));
  EXPECT_NE(identity(leaky(0.0F)), identity(leaky(-0.0F)));
  EXPECT_NE(identity(leaky(1)), identity(leaky(1), DType::kFloat16));
  EXPECT_NE(identity({"Relu", {}, 1, 13}), identity({"Relu", {}, 1, 14}));

  float borrowed = 7;
  const Operator fill{"ConstantOfShape", {{"value", Tensor({DType::kFloat32, {1}}, &borrowed)}}};
  load_for(runtime, fill, DType::kInt64);
  borrowed = 8;
  const Operands two = {int64s({1}, {2})};
  EXPECT_THAT(first_output(runtime, {"ConstantOfShape", {{"value", floats({1}, {7})}}}, two),
              ElementsAre(7, 7));

  load_for(runtime, leaky(2)).unload();
  EXPECT_THAT(first_output(runtime, leaky(2), {floats({1}, {-1})}), ElementsAre(-2));
}

TEST(SingleOperators, LeaveTheCacheOldestFirstUnlessTheyAreInUse) {
  const auto state = must(Runtime::State::create({.threads = 1}));
  const Runtime runtime(state);
  const Model held = load_for(runtime, {"Neg"});
  const std::stop_token recent = load_for(runtime, {"Abs"}).unloaded();  // An address could be used again.
  for (size_t count = 0; count < Runtime::Operators::kCapacity + 20; ++count) {
    load_for(runtime, leaky(static_cast<float>(count)));
    ASSERT_TRUE(load_for(runtime, {"Abs"}).unloaded() == recent);
  }
  EXPECT_EQ(models_in(*state), Runtime::Operators::kCapacity);
  runtime.trim();
  EXPECT_EQ(models_in(*state), 1);
  EXPECT_EQ(&load_for(runtime, {"Neg"}).info(), &held.info());
}

TEST(SingleOperators, RunInOrderOnAStreamIntoBuffersWhileTheCacheIsTrimmed) {
  const Runtime runtime = runtime_with(2);
  const Stream stream = must(runtime.make_stream());
  const Model slow = load(runtime, slow_plan());
  const PendingRun ahead =
      slow.submit(std::vector<NamedTensor>{{"", random_floats({kEndlessRows, 256}, 1)}}, {.stream = stream});
  alignas(kTensorAlignment) std::array<float, 2> buffer{};
  const PendingRun negated =
      load_for(runtime, {"Neg"})
          .submit(std::vector<NamedTensor>{{"", floats({2}, {1, -2})}},
                  {.stream = stream, .outputs = {{"output0", std::as_writable_bytes(std::span(buffer))}}});
  runtime.trim();
  EXPECT_FALSE(negated.wait_for(std::chrono::milliseconds(1)));
  ahead.cancel();
  const Operands written = {Tensor({DType::kFloat32, {2}}, buffer.data())};
  EXPECT_THAT(values_of<float>(must(runtime.run_operator({"Relu"}, written, {.stream = stream})).at(0)),
              ElementsAre(0, 2));
  EXPECT_THAT(buffer, ElementsAre(-1, 2));
}

TEST(SingleOperators, ServeManyThreadsThatEvictEachOthersModels) {
  const Runtime runtime = runtime_with(2);
  const auto work = [&](int thread) {
    for (int call = 0; call < 150; ++call) {
      const auto alpha = static_cast<float>(call % 2 ? call % 5 : 1000 * thread + call);
      EXPECT_THAT(first_output(runtime, leaky(alpha), {floats({1}, {-1})}), ElementsAre(-alpha));
      if (thread == 0 && call == 140) runtime.trim();
    }
  };
  std::vector<std::jthread> threads(6);
  for (int thread = 0; thread < 6; ++thread) threads[thread] = std::jthread(work, thread);
}

TEST(SingleOperators, EachGetASubscriberUntilThatIsUndone) {
  const Runtime runtime = runtime_with(1);
  const Operands x = {floats({1}, {-3})};
  first_output(runtime, {"Neg"}, x);
  std::vector<std::shared_ptr<RecordingSubscriber>> subscribers;
  must(runtime.observe_operators(
      [&] { return subscribers.emplace_back(std::make_shared<RecordingSubscriber>()); }));
  for (const char* op : {"Neg", "Abs", "Neg"}) first_output(runtime, {op}, x);
  must(runtime.observe_operators({}));
  first_output(runtime, {"Neg"}, x);
  ASSERT_EQ(subscribers.size(), 2);
  EXPECT_THAT(subscribers[0]->names(), ElementsAre("Neg", "Neg"));
  EXPECT_THAT(subscribers[1]->names(), ElementsAre("Abs"));

  runtime.trim();
  auto failing = std::make_shared<RecordingSubscriber>();
  failing->on_node = [](const NodeReport&) { return unavailable("the disk is full"); };
  must(runtime.observe_operators([&] { return failing; }));
  first_output(runtime, {"Neg"}, x);
  runtime.trim();
  EXPECT_EQ(error_of(runtime.observe_operators({})), "the disk is full");
}

TEST(SingleOperators, AreDumpedIfTheSwitchIsOn) {
  for (const std::string position : {"on", "off"}) {
    const ScratchFolder folder;
    const auto file = folder.write(
        "acl.json", fmt::format(R"({{"dump": {{"dump_path": "{}", "dump_mode": "all", "dump_op_switch": "{}",
                                    "dump_list": [{{"layer": ["conv_1"]}}]}}}})",
                                (folder / "out").string(), position));
    const Runtime runtime = runtime_with(1);
    must(runtime.observe_operators([&] { return make_dump(file); }));
    first_output(runtime, {"Neg"}, {floats({1}, {3})});
    must(runtime.observe_operators({}));
    std::map<std::string, double> dumped;
    for (const std::filesystem::path& path : std::filesystem::recursive_directory_iterator(folder / "out")) {
      if (path.extension() == ".npy") dumped[path.filename()] = must(read_tensor(path)).tensor.as_double(0);
    }
    const std::map<std::string, double> both = {{"0000.Neg.Neg.input0.npy", 3},
                                                {"0000.Neg.Neg.output0.npy", -3}};
    EXPECT_EQ(dumped, position == "on" ? both : decltype(both)());
  }
}

}  // namespace
}  // namespace cuelight::test
