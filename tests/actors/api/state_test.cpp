#include <gmock/gmock.h>

#include <thread>

#include "actors/support/recording_subscriber.h"
#include "actors/support/small_cluster.h"

namespace cuelight::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Appends a row of a table, picked by "x", to "past", and gives the sum of all rows so far, doubled. The
// products around that give it places to be cut.
Plan growing_sum() {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {1}, DType::kInt64);
  const ValueId past = builder.input("past", {-1, 1});
  const auto times = [&](ValueId value, float factor) {
    return builder.node("Relu",
                        {builder.node("MatMul", {value, builder.constant(floats({1, 1}, {factor}))})});
  };
  const ValueId row = times(builder.node("Gather", {builder.constant(floats({3, 1}, {1, 10, 100})), x}), 1);
  const ValueId present = builder.node("Concat", {past, row}, {{"axis", int64_t{0}}}, "present");
  return builder.plan({present, times(builder.node("ReduceSum", {present}), 2)});
}

StateTensor empty_cache(const Runtime& runtime) {
  return must(runtime.make_state("cache", floats({0, 1}, {})));
}

ModelOptions with_cache(const StateTensor& cache, Spread spread = Spread::kSplit) {
  return {.placement = spread, .states = {{"past", "present", cache}}};
}

float doubled_sum(const Model& model, int64_t row) {
  const std::vector<Tensor> outputs = must(run(model, int64s({1}, {row})));
  EXPECT_EQ(outputs.size(), 1);
  return outputs.at(0).values<float>()[0];
}

// Where the models run: in this process, or on workers.
class States : public testing::TestWithParam<std::optional<Spread>> {
 protected:
  Model model_with(const StateTensor& cache) const {
    if (GetParam()) return must(cluster_.place(growing_sum(), with_cache(cache, *GetParam())));
    return Model(must(Model::State::create(cluster_.state, growing_sum(), "sum", with_cache(cache))));
  }

  SmallCluster cluster_{std::nullopt};
  StateTensor cache_ = empty_cache(Runtime(cluster_.state));
};

TEST_P(States, GoFromRunToRunAndCanBeReadWrittenAndReset) {
  const Model model = model_with(cache_);
  EXPECT_EQ(model.info().inputs.size(), 1);
  EXPECT_EQ(doubled_sum(model, 0), 2);
  EXPECT_EQ(doubled_sum(model, 1), 22);
  EXPECT_THAT(error_of(run(model, int64s({1}, {7}))), HasSubstr("Gather"));
  EXPECT_THAT(values_of<float>(must(cache_.read())), ElementsAre(1, 10));
  EXPECT_EQ(doubled_sum(model, 2), 222);
  EXPECT_EQ(must(model.describe(std::vector<NamedTensor>{{"x", int64s({1}, {0})}})).output_types.at(0).shape,
            Shape({4, 1}));
  must(cache_.write(floats({1, 1}, {5})));
  EXPECT_EQ(doubled_sum(model, 0), 12);
  must(cache_.write(floats({1, 2}, {5, 5})));
  EXPECT_THAT(error_of(run(model, int64s({1}, {0}))),
              HasSubstr("state 'cache': input 'past' has shape [1,2]"));
  EXPECT_THAT(error_of(cache_.write(int64s({1, 1}, {5}))), HasSubstr("is float32, and cannot take int64"));
  must(cache_.reset());
  EXPECT_EQ(doubled_sum(model, 0), 2);
}

TEST_P(States, ComeInSetsThatGoOnByThemselves) {
  const Model model = model_with(cache_);
  const auto add = [&](const StateSet& set, int64_t row) {
    return model.submit(std::vector<NamedTensor>{{"x", int64s({1}, {row})}}, {.states = set});
  };
  const auto rows_of = [](const StateSet& set) { return values_of<float>(must(set.tensors()[0].read())); };
  const StateSet first = must(model.make_states()), second = must(model.make_states());
  add(first, 0);
  add(second, 2);
  add(first, 1);
  const StateSet branch = must(first.copy()), kept = must(first.copy()), also_kept = must(first.copy());
  add(branch, 2);
  EXPECT_EQ(must(add(first, 0).get()).at(0).values<float>()[0], 24);
  // On a worker, both wait for the one value that they share.
  std::jthread reader([&] { EXPECT_THAT(rows_of(also_kept), ElementsAre(1, 10)); });
  EXPECT_THAT(rows_of(kept), ElementsAre(1, 10));
  EXPECT_THAT(rows_of(branch), ElementsAre(1, 10, 100));
  EXPECT_THAT(rows_of(second), ElementsAre(100));
  EXPECT_EQ(must(cache_.read()).size(), 0);
  must(first.reset());
  EXPECT_EQ(must(add(first, 1).get()).at(0).values<float>()[0], 20);
  EXPECT_THAT(error_of(add(StateSet({}), 0).get()), HasSubstr("a model with other state tensors"));
}

TEST_P(States, AreSharedByModelsInTheOrderOfTheCallsAndOutliveThem) {
  std::vector<float> expected;
  {
    const std::array models = {model_with(cache_), model_with(cache_)};
    for (int64_t call = 0; call < 40; ++call) {
      models[call / 2 % 2].submit(std::vector<NamedTensor>{{"x", int64s({1}, {call % 3})}});
      expected.push_back(std::array{1.F, 10.F, 100.F}[call % 3]);
    }
  }
  EXPECT_EQ(values_of<float>(must(cache_.read())), expected);
}

TEST_P(States, ChangeOnlyInRunsThatNoCancelReached) {
  const Model model = model_with(cache_);
  const std::vector<NamedTensor> inputs = {{"x", int64s({1}, {0})}};
  {  // One cancel that is sure to be in time.
    const auto hold = must(Runtime(cluster_.state).hold({&cache_, 1}, {}));
    const PendingRun held_back = model.submit(inputs);
    ASSERT_TRUE(held_back.cancel());
    ASSERT_EQ(kind_of(held_back.get()), ErrorKind::kCancelled);
  }
  int64_t completed = 0;
  // Ever later, so that cancels come before, in and after their runs.
  for (auto delay = std::chrono::nanoseconds(100); completed < 30; delay += delay / 20) {
    const PendingRun pending = model.submit(inputs);
    pending.wait_for(delay);
    const bool is_cancelled = pending.cancel();
    const Result<Outputs> outputs = pending.get();
    ASSERT_EQ(is_cancelled, !outputs) << error_of(outputs);
    ASSERT_TRUE(outputs || outputs.error().kind == ErrorKind::kCancelled);
    ASSERT_EQ(pending.cancel(), is_cancelled);
    completed += !is_cancelled;
    ASSERT_EQ(must(cache_.read()).size(), completed);
  }
}

TEST_P(States, AreAmongTheRecordedInputs) {
  const Model model = model_with(cache_);
  doubled_sum(model, 1);
  const ScratchFolder folder;
  const Subscription recording = must(model.attach(make_recorder(folder / "trace")));
  EXPECT_EQ(doubled_sum(model, 2), 220);
  must(recording.detach());
  const Trace trace = must(Trace::open(folder / "trace"));
  const ReplayedRun replayed = must(runtime_with(1).load(trace, 0)).replay(must(trace.run(0)));
  EXPECT_EQ(replayed.finding, ReplayedRun::Finding::kSame) << replayed.detail;
}

INSTANTIATE_TEST_SUITE_P(Placements, States,
                         testing::Values(std::nullopt, Spread::kSplit, Spread::kReplicate));

TEST(StateBindings, AreCheckedAtLoad) {
  const auto runtime = must(Runtime::State::create({.threads = 1}));
  const StateTensor cache = empty_cache(Runtime(runtime));
  const auto error_with = [&](std::vector<StateBinding> states) {
    return error_of(Model::State::create(runtime, growing_sum(), "sum", {.states = std::move(states)}));
  };
  EXPECT_THAT(error_with({{"pest", "present", cache}}),
              AllOf(HasSubstr("no input 'pest'"), HasSubstr("'past'")));
  EXPECT_THAT(error_with({{"x", "present", cache}}), HasSubstr("input 'x' is float32"));
  EXPECT_THAT(error_with({{"past", "present", cache}, {"past", "present", cache}}), HasSubstr("bound twice"));
  EXPECT_THAT(error_with({{"past", "present", empty_cache(runtime_with(1))}}), HasSubstr("another runtime"));
  const Model model = load(Runtime(runtime), growing_sum(), with_cache(cache));
  EXPECT_THAT(error_of(model.run(std::vector<NamedTensor>{{"past", floats({1, 1}, {1})}})),
              HasSubstr("comes from a state"));
}

TEST(StateBindings, SizesThatShareASymbolMayDiffer) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {-1});
  const ValueId sum = builder.node("Add", {x, builder.input("past", {-1})}, {}, "present");
  const Runtime runtime = runtime_with(1);
  const StateTensor state = must(runtime.make_state("sum", floats({1}, {10})));
  const Model model = load(runtime, builder.plan({sum}), with_cache(state));
  must(run(model, floats({2}, {1, 2})));
  EXPECT_TRUE(same_bits(must(state.read()), floats({2}, {11, 12})));
}

TEST(StatesOnWorkers, StayThereAndAreEitherWholeOrNamedAsLostWhicheverMessageAWorkerDiesAt) {
  size_t losses = 0;
  size_t survivals = 0;
  for (const std::string& victim : kThreeWorkers) {
    for (size_t fatal = 0, messages = 1; fatal < messages; ++fatal) {
      SCOPED_TRACE(fmt::format("{} dies at message {}", victim, fatal));
      SmallCluster cluster(fatal);
      const StateTensor cache = empty_cache(Runtime(cluster.state));
      const Model model = must(cluster.place(growing_sum(), with_cache(cache)));
      doubled_sum(model, 0);
      size_t seen = 0;
      size_t fetches = 0;
      cluster.on_message = [&](auto, wire::Message::Reader message) {
        fetches += message.isFetchState();
        if (seen++ == fatal) cluster.network->kill(victim);
      };
      const auto second = run(model, int64s({1}, {1}));
      cluster.on_message = nullptr;
      messages = seen;
      ASSERT_TRUE(fetches == 0 || fatal + 1 < seen) << "an undisturbed run fetched its state";

      const Result<Tensor> value = cache.read();
      if (value) {
        ASSERT_EQ(must(second).at(0).values<float>()[0], 22);
        ASSERT_THAT(values_of<float>(*value), ElementsAre(1, 10));
      } else {
        ASSERT_THAT(error_of(value), HasSubstr("lost with worker " + victim));
        ASSERT_THAT(error_of(run(model, int64s({1}, {1}))), HasSubstr("lost with worker " + victim));
        must(cache.reset());
        ASSERT_EQ(doubled_sum(model, 2), 200);
      }
      ++(value ? survivals : losses);
    }
  }
  EXPECT_GT(losses, 20);
  EXPECT_GT(survivals, losses);
}

TEST(StatesOnWorkers, MoveOffAWorkerThatDrains) {
  for (size_t leaving = 0; leaving < kThreeWorkers.size(); ++leaving) {
    SmallCluster cluster(std::nullopt);
    const Model model = must(cluster.place(growing_sum(), with_cache(empty_cache(Runtime(cluster.state)))));
    doubled_sum(model, 0);
    cluster.workers[leaving].drain();
    EXPECT_EQ(doubled_sum(model, 1), 22);
  }
}

}  // namespace
}  // namespace cuelight::test
