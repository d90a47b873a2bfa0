#include <gmock/gmock.h>

#include <numeric>

#include "cuelight/devices/cpu/evaluate.h"
#include "cuelight/runtime/compiler/evaluate.h"
#include "devices/operator_cases.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor converted(const Tensor& tensor, DType dtype) {
  return must(cast_tensor(tensor, dtype, cpu::evaluate));
}

Result<std::vector<Tensor>> evaluate_call(const Call& call) {
  Node node{.name = "alone",
            .op = call.op,
            .opset = call.opset,
            .outputs = std::vector<ValueId>(call.outputs),
            .attributes = {call.attributes}};
  for (const std::optional<Tensor>& input : call.inputs) node.inputs.push_back(input ? ValueId{} : kNoValue);
  return evaluate_node(node, call.inputs, Rounding::kEachNode, cpu::evaluate);
}

// The conversion through float64 is scalar code with tests of its own.
TEST(Halves, ConvertAsTheyDoThroughFloat64) {
  std::vector<uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  // Every value of either type, every tie, and the floats on both sides of those. An odd count leaves a tail.
  std::vector<uint32_t> words = {0x7fffffff};
  for (uint32_t high = 0; high < 1 << 20; ++high)
    words.insert(words.end(), {(high << 12) - 1, high << 12, (high << 12) + 1});
  const Tensor wide({DType::kFloat32, {std::ssize(words)}}, words.data());
  const Tensor exact = converted(wide, DType::kFloat64);

  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    const Tensor every({dtype, {std::ssize(halves)}}, halves.data());
    const Tensor expected = converted(converted(every, DType::kFloat64), DType::kFloat32);
    const Tensor rounded = converted(exact, dtype);
    for_each_instruction_set([&] {
      const Tensor widened = converted(every, DType::kFloat32);
      EXPECT_TRUE(is_close(widened, expected, 0));
      EXPECT_TRUE(std::signbit(widened.values<float>()[0x8000]));
      EXPECT_TRUE(same_bits(converted(wide, dtype), rounded));
    });
  }
}

TEST(EvaluateNode, GivesWhatTheKernelsDoAndRoundsHalves) {
  // Eighths below 4 are exact in both 16-bit types.
  const auto eighths = [](const Shape& shape) {
    int count = 0;
    return tabulated(shape, [&](const Shape&) { return (count++ * 7 % 31) / 8.0; });
  };
  const Tensor x = eighths({2, 3, 4, 5});
  const std::vector<Call> calls = {
      {.op = "Conv", .inputs = {x, eighths({4, 3, 3, 3}), eighths({4})}, .first_constant = 1},
      {"Conv", {eighths({0, 3, 4, 5}), eighths({4, 3, 3, 3})}},
      {.op = "MaxPool", .inputs = {x}, .attributes = {{"kernel_shape", Shape{2, 2}}}, .outputs = 2},
      {"GlobalAveragePool", {x}},
      {.op = "LayerNormalization", .inputs = {x, eighths({5})}, .outputs = 3},
      {"Clip", {x, std::nullopt, eighths({})}},
      {"Less", {x, eighths({5})}},
      {"MatMul", {eighths({2, 0}), eighths({0, 3})}},
      {"Reshape", {x, ints({6, -1})}},
      {.op = "Dropout", .inputs = {x}, .outputs = 2},
      {"Shape", {x}}};
  for (const Call& call : calls) {
    const std::vector<Tensor> expected = must(run_all(call));
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBfloat16}) {
      SCOPED_TRACE(call.op + " of " + std::string(name_of(dtype)));
      const auto narrowed = [&](const Tensor& tensor) {
        return tensor.dtype() == DType::kFloat32 ? converted(tensor, dtype) : tensor;
      };
      Call typed = call;
      for (std::optional<Tensor>& input : typed.inputs) {
        if (input) input = narrowed(*input);
      }
      const std::vector<Tensor> outputs = must(evaluate_call(typed));
      ASSERT_EQ(outputs.size(), expected.size());
      EXPECT_TRUE(same_bits(outputs[0], narrowed(expected[0])));
      for (size_t index = 1; index < outputs.size(); ++index)
        EXPECT_TRUE(same_bits(outputs[index], expected[index]));
    }
  }
}

TEST(EvaluateNode, LeavesOmittedOutputsEmptyAndNamesTheNode) {
  const Node node{.name = "norm",
                  .op = "LayerNormalization",
                  .opset = 17,
                  .inputs = {ValueId{0}, ValueId{1}},
                  .outputs = {ValueId{2}, kNoValue, ValueId{3}},
                  .attributes = {{{"epsilon", 0.0F}}}};
  const Tensor x = converted(reals({1, 5}), DType::kFloat16);
  std::vector<std::optional<Tensor>> inputs = {x, x};
  const std::vector<Tensor> outputs = must(evaluate_node(node, inputs, Rounding::kEachNode, cpu::evaluate));
  EXPECT_TRUE(same_bits(outputs[0], converted(reals({-1, 5}), DType::kFloat16)));
  EXPECT_EQ(outputs[1].size(), 0);
  EXPECT_THAT(values_of<float>(outputs[2]), ElementsAre(0.5));

  inputs[1].reset();
  EXPECT_THAT(error_of(evaluate_node(node, inputs, Rounding::kEachNode, cpu::evaluate)),
              HasSubstr("node 'norm'"));
  EXPECT_THAT(error_of(evaluate_call({"Add", {x, reals({1})}})), HasSubstr("input 1 is float32"));
}

TEST(BatchNormalization, HasTheSameBitsInEitherLayout) {
  for (const Shape& shape : {Shape{2, 3, 5}, Shape{2, 37, 19, 17}}) {
    Call call{"BatchNormalization", {random_floats(shape, 1)}};
    for (const unsigned seed : {2, 3, 4, 5}) call.inputs.emplace_back(random_floats({shape[1]}, seed, 0, 1));
    for_each_instruction_set([&] {
      call.layout = Layout::kPlain;
      const Tensor plain = run(call);
      call.layout = Layout::kChannelsLast;
      EXPECT_TRUE(same_bits(run(call), plain));
    });
  }
}

}  // namespace
}  // namespace cuelight::test
