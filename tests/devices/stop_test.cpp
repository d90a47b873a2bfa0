#include <cstring>

#include "devices/operator_cases.h"

// Each node here is one slice, or a few, that grows with its input.

namespace cuelight::test {
namespace {

constexpr int64_t kLong = int64_t{1} << 20;
constexpr int64_t kSide = 1024;

Tensor noise(Shape shape) { return random_floats(std::move(shape), 1); }

Tensor zeroed(DType dtype, Shape shape) {
  Tensor tensor = must(Tensor::allocate({dtype, std::move(shape)}));
  std::memset(tensor.mutable_data(), 0, tensor.bytes().size());
  return tensor;
}

void expect_stoppable(Call call) {
  SCOPED_TRACE(call.op + " of " + to_string(call.inputs[0]->type()));
  int questions = 0;
  call.stop_check = [&] { return ++questions, Status(); };
  must(run_all(call));
  ASSERT_GE(questions, 8);

  const int last = std::exchange(questions, 0) / 2;
  call.stop_check = [&] { return ++questions < last ? Status() : failure(ErrorKind::kTimedOut, "too late"); };
  EXPECT_EQ(error_of(run_all(call)), "too late");
  EXPECT_EQ(questions, last);
}

TEST(Stopping, ReductionsAndRunningSums) {
  for (const char* op : {"ReduceSum", "ReduceLogSumExp", "ArgMax"}) expect_stoppable({op, {noise({kLong})}});
  expect_stoppable({"ReduceMax", {noise({kLong / 2, 2}), ints({0})}});
  expect_stoppable({"CumSum", {noise({kLong}), int64s({}, {0})}});
  expect_stoppable({"DynamicQuantizeLinear", {noise({kLong})}, {}, 21, 3});
  expect_stoppable({"SoftmaxCrossEntropyLoss", {noise({1, kLong}), ints({0})}});
  expect_stoppable({"NegativeLogLikelihoodLoss", {noise({kLong, 1}), zeroed(DType::kInt64, {kLong})}});
}

TEST(Stopping, DeepProducts) {
  constexpr int64_t kDepth = 1 << 19;
  expect_stoppable({"MatMul", {noise({16, kDepth}), noise({kDepth, 16})}});
  expect_stoppable(
      {.op = "MatMul", .inputs = {noise({1, kDepth}), noise({kDepth, 32})}, .first_constant = 1});
  expect_stoppable({"Conv", {noise({1, 1, kSide, kSide}), noise({4, 1, kSide, kSide})}});
  expect_stoppable(
      {"Attention", {noise({1, 1, 16, 16}), noise({1, 1, kDepth, 16}), noise({1, 1, kDepth, 16})}, {}, 23});
  expect_stoppable({"MatMulInteger", {zeroed(DType::kUint8, {4, kLong}), zeroed(DType::kInt8, {kLong, 16})}});
}

TEST(Stopping, SoftmaxAndNorms) {
  for (const char* op : {"Softmax", "Hardmax", "LpNormalization"}) {
    expect_stoppable({op, {noise({kLong})}});
    expect_stoppable({op, {zeroed(DType::kFloat64, {kLong})}});
  }
  expect_stoppable({"LogSoftmax", {noise({kLong / 2, 2})}, {{"axis", 0}}});
  expect_stoppable({"LayerNormalization", {noise({kLong}), reals({1})}});
  expect_stoppable({"LayerNormalization", {random_floats({kLong}, 1, 1000, 1001), noise({kLong})}});
  expect_stoppable({"InstanceNormalization", {noise({1, 1, kLong}), reals({1}), reals({0})}});
  expect_stoppable({"MeanVarianceNormalization", {noise({1, 1, 1, kLong})}});
  expect_stoppable({"LRN", {noise({1, kLong, 1, 1})}, {{"size", 101}}});
}

TEST(Stopping, SelectionAndScatters) {
  for (const int64_t k : {int64_t{1}, kLong / 4})
    expect_stoppable({"TopK", {noise({kLong}), ints({k})}, {}, 21, 2});
  expect_stoppable({"ScatterElements", {reals({0}), zeroed(DType::kInt64, {kLong}), noise({kLong})}});
  expect_stoppable({"ScatterND", {reals({0}), zeroed(DType::kInt64, {kLong, 1}), noise({kLong})}});
  expect_stoppable({"Gather", {zeroed(DType::kFloat32, {1, 10 << 20}), ints({0})}});
  const Tensor key = int64s({}, {7});
  expect_stoppable({"Multinomial", {noise({1, kLong}), key, key}});
  expect_stoppable({"Multinomial", {noise({1, 4}), key, key}, {{"sample_size", kLong}}});
}

TEST(Stopping, TransformsDeterminantsAndEinsums) {
  for (const int64_t length : {131072, 131071, 31 * 31 * 31 * 4})
    expect_stoppable({"DFT", {noise({1, length, 1})}});
  expect_stoppable({"STFT", {noise({1, 131072, 1}), int64s({}, {1}), noise({131072})}});
  expect_stoppable({"Det", {noise({256, 256})}});
  expect_stoppable({"Einsum", {noise({kLong}), noise({kLong})}, {{"equation", "i,i"}}});
  const Tensor square = zeroed(DType::kFloat64, {100, 100});
  expect_stoppable({"Einsum", {square, square, square}, {{"equation", "ij,jk,kl->il"}}});
}

TEST(Stopping, LargeWindows) {
  const Tensor image = noise({1, 1, kSide, kSide});
  for (const char* op : {"GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"})
    expect_stoppable({op, {image}});
  expect_stoppable({"MaxPool", {image}, {{"kernel_shape", Shape{kSide, kSide}}}, 21, 2});
  expect_stoppable({"RoiAlign", {image, floats({1, 4}, {0, 0, kSide, kSide}), ints({0})}});
  expect_stoppable(
      {"MaxRoiPool", {image, floats({1, 5}, {0, 0, 0, kSide, kSide})}, {{"pooled_shape", Shape{1, 1}}}});
  expect_stoppable({"GridSample", {noise({1, kLong, 1, 1}), noise({1, 1, 1, 2})}});
  for (const Shape& shape : {Shape{1, kLong / 2}, Shape{kLong / 2, 1}, Shape{kSide, kSide}}) {
    expect_stoppable({"Resize",
                      {noise(shape), std::nullopt, std::nullopt, ints({1, 1})},
                      {{"mode", "cubic"}, {"antialias", 1}}});
  }
}

TEST(Stopping, LayersOverLongSequences) {
  expect_stoppable(
      {"LSTM", {noise({kLong / 256, 1, 4}), noise({1, 32, 4}), noise({1, 32, 8})}, {{"hidden_size", 8}}});
  const Tensor keys = noise({1, 1, kLong / 16, 16});
  expect_stoppable({"Attention", {noise({1, 1, 32, 16}), keys, keys}, {}, 23});
}

}  // namespace
}  // namespace cuelight::test
