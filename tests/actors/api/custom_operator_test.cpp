#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "actors/support/loading.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

CustomOperator adding(float addend) {
  return {.name = "my.Shift",
          .infer = [](const CustomNode& node) { return std::vector{node.input_type(0)}; },
          .compute =
              [addend](CustomCall& call) {
                std::ranges::transform(call.input<float>(0), call.output<float>(0).begin(),
                                       [addend](float x) { return x + addend; });
              }};
}

Result<Runtime> runtime_knowing(CustomOperator op) {
  return Runtime::create({.threads = 1, .operators = {std::move(op)}});
}

Result<Outputs> run_shift(const Runtime& runtime, const RunOptions& options = {}) {
  return runtime.run_operator({"my.Shift"}, std::vector<std::optional<Tensor>>{floats({2}, {1, 2})}, options);
}

TEST(CustomOperators, BelongToOneRuntime) {
  const Runtime first = must(runtime_knowing(adding(1)));
  const Runtime second = must(runtime_knowing(adding(10)));
  EXPECT_THAT(values_of<float>(must(run_shift(first))[0]), ElementsAre(2, 3));
  EXPECT_THAT(values_of<float>(must(run_shift(second))[0]), ElementsAre(11, 12));
  EXPECT_EQ(kind_of(run_shift(runtime_with(1))), ErrorKind::kUnsupported);
  EXPECT_TRUE(must(supported_operators({.operators = {adding(1)}})).back().is_custom);
}

TEST(CustomOperators, EndWithTheirRuntime) {
  const auto captured = std::make_shared<int>();
  {
    CustomOperator op = adding(1);
    op.slices = [captured](const CustomNode&) { return 1; };
    must(run_shift(must(runtime_knowing(std::move(op)))));
  }
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(CustomOperators, SeeACancelWithOrWithoutAShapeRule) {
  for (const bool has_rule : {true, false}) {
    std::stop_source stop;
    std::promise<void> entered;
    CustomOperator op = adding(1);
    if (!has_rule) op.infer = nullptr;
    op.compute = [&entered](CustomCall& call) {
      entered.set_value();
      while (!call.is_stopped()) std::this_thread::yield();
    };
    const Runtime runtime = must(runtime_knowing(std::move(op)));
    const std::jthread canceller([&stop, has_entered = entered.get_future()] {
      has_entered.wait();
      stop.request_stop();
    });
    EXPECT_EQ(kind_of(run_shift(runtime, {.cancel = stop.get_token()})), ErrorKind::kCancelled);
  }
}

TEST(CustomOperators, AreCheckedWhenTheyAreRegistered) {
  const auto error_after = [](const std::function<void(CustomOperator&)>& change) {
    CustomOperator op = adding(1);
    change(op);
    return error_of(
        runtime_knowing(std::move(op)).and_then([](const Runtime& made) { return run_shift(made); }));
  };
  EXPECT_THAT(error_after([](CustomOperator& op) { op.name = "Relu"; }), HasSubstr("must have a domain"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.since = 0; }), HasSubstr("opsets start at 1"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.inputs = {2, 1}; }), HasSubstr("2 to 1 inputs"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.outputs = {0, 1}; }), HasSubstr("0 to 1 outputs"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.compute = nullptr; }), HasSubstr("no `compute`"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.shape_inputs = {1}; }), HasSubstr("past its inputs"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.string_outputs = {0}; }), HasSubstr("give strings"));
  EXPECT_THAT(error_after([](CustomOperator& op) { op.slices = [](const CustomNode&) { return 0; }; }),
              HasSubstr("asks for 0 slices"));
}

}  // namespace
}  // namespace cuelight::test
