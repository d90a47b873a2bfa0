#include "devices/operator_cases.h"

namespace cuelight::test {
namespace {

Call cast(const Tensor& input, DType to) { return {"Cast", {input}, {{"to", static_cast<int64_t>(to)}}}; }

void expect_broadcast_arithmetic(const Shape& left, const Shape& right, const Shape& shape) {
  SCOPED_TRACE(to_string(left) + " with " + to_string(right));
  const std::vector<std::pair<std::string, std::function<float(float, float)>>> operators = {
      {"Add", std::plus()},
      {"Sub", std::minus()},
      {"Mul", std::multiplies()},
      {"Div", std::divides()},
      {"Max", [](float x, float y) { return std::max(x, y); }}};
  const Tensor a = random_floats(left, 1);
  const Tensor b = random_floats(right, 2);
  for (const auto& entry : operators) {
    const Tensor expected =
        tabulated(shape, [&](const Shape& at) { return entry.second(element_at(a, at), element_at(b, at)); });
    for_each_instruction_set([&] {
      expect_exactly({entry.first, {a, b}}, expected);
      if (shape.size() > 2)
        expect_exactly({.op = entry.first, .inputs = {a, b}, .layout = Layout::kChannelsLast}, expected);
    });
  }
}

TEST(Elementwise, BroadcastsInEitherLayoutAndAcrossSlices) {
  expect_broadcast_arithmetic({}, {}, {});
  expect_broadcast_arithmetic({0, 3}, {1}, {0, 3});
  expect_broadcast_arithmetic({2, 5, 3, 7}, {5, 1, 1}, {2, 5, 3, 7});
  expect_broadcast_arithmetic({3, 1, 23}, {2, 1, 4, 1}, {2, 3, 4, 23});
  expect_broadcast_arithmetic({7, 1, 61}, {53, 61}, {7, 53, 61});
  expect_broadcast_arithmetic({}, {17001}, {17001});
  for (int64_t length = 1; length < 37; ++length) expect_broadcast_arithmetic({length}, {length}, {length});
  expect_error({"Add", {counting({2}), counting({3})}}, "do not broadcast");
  expect_error({"Add", {reals({1}), ints({1})}}, "input 1 is int64");
}

TEST(Elementwise, FoldsAnyNumberOfInputs) {
  const Tensor column = counting({900, 1});
  const Tensor row = counting({21});
  const Tensor sum = tabulated({900, 21}, [](const Shape& at) { return 2 * at[0] + 2 * at[1]; });
  expect_exactly({"Sum", {column, column, row, row}}, sum);
  expect_exactly({"Sum", {row}}, row);
  expect_exactly({"Mean", {reals({1, 2}), reals({5}), reals({0, 5})}}, reals({2, 4}));
}

TEST(Elementwise, NanWinsAtAnyPosition) {
  const std::vector<std::optional<Tensor>> inputs = {reals({kNan, 1, 1, 1}), reals({2, kNan, 2, 2}),
                                                     reals({0, 0, kNan, 0})};
  expect_exactly({"Max", inputs}, reals({kNan, kNan, kNan, 2}));
  expect_exactly({"Min", inputs}, reals({kNan, kNan, kNan, 0}));
  expect_exactly({"PRelu", {reals({kNan, -2, 3}), reals({0.5})}}, reals({kNan, -1, 3}));
  for (const char* op : {"Neg", "Abs", "Sign", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Log", "Sin",
                         "Cos", "Softplus", "Elu"}) {
    expect_exactly({op, {reals({kNan})}}, reals({kNan}));
  }
}

TEST(Elementwise, IntegersTruncateWrapAndStayExact) {
  const Tensor a = ints({7, -7, 7, -7, kLowest, kHighest});
  const Tensor b = ints({2, 2, -2, -2, -1, 1});
  expect_exactly({"Div", {a, b}}, ints({3, -3, -3, 3, kLowest, kHighest}));
  expect_exactly({"Mod", {a, b}}, ints({1, 1, -1, -1, 0, 0}));
  expect_exactly({"Mod", {a, b}, {{"fmod", 1}}}, ints({1, -1, 1, -1, 0, 0}));
  expect_exactly({"Add", {a, b}}, ints({9, -5, 5, -9, kHighest, kLowest}));
  expect_exactly({"Abs", {a}}, ints({7, 7, 7, 7, kLowest, kHighest}));
  expect_exactly({"Div", {list<int32_t>({INT32_MIN}), list<int32_t>({-1})}}, list<int32_t>({INT32_MIN}));
  expect_exactly({"Div", {list<uint8_t>({254, 255}), list<uint8_t>({255})}}, list<uint8_t>({0, 1}));
  expect_exactly({"Mul", {list<uint16_t>({65535}), list<uint16_t>({65535})}}, list<uint16_t>({1}));
  expect_exactly({"Pow", {ints({3, 2, -1, -1, 0}), ints({39, -1, -3, -4, 0})}},
                 ints({4052555153018976267, 0, -1, 1, 1}));
  for (const char* op : {"Div", "Mod"}) expect_error({op, {a, ints({0})}}, "divided by zero");
  expect_error({"Pow", {ints({0}), ints({-1})}}, "divided by zero");
}

TEST(Elementwise, RealFunctions) {
  expect_about({"Pow", {reals({-3, -2, 4, -2}), reals({2, 3, 0.5, 0.5})}}, reals({9, -8, 2, kNan}));
  expect_exactly({"Mod", {reals({-7.5, 1}), reals({2, 0})}, {{"fmod", 1}}}, reals({-1.5, kNan}));
  expect_error({"Mod", {reals({1}), reals({1})}}, "fmod=1");
  expect_exactly({"Round", {reals({0.5, 1.5, 2.5, -2.5, 2.51})}}, reals({0, 2, 2, -2, 3}));
  expect_exactly({"Sign", {reals({-3, 0, kInf})}}, reals({-1, 0, 1}));
  expect_exactly({"Softplus", {reals({1000, -1000, kInf, -kInf})}}, reals({1000, 0, kInf, 0}));
  expect_about({"Softplus", {reals({0, -1})}}, reals({0.69314718, 0.31326169}));
  expect_about({"Elu", {reals({-1, 1})}, {{"alpha", 2.0F}}}, reals({-1.26424112, 1}));
  expect_error({"Sqrt", {list<uint16_t>({0}, DType::kFloat16)}}, "float16 inputs are not supported");
}

TEST(Elementwise, ComparesAndChooses) {
  const std::vector<std::optional<Tensor>> pair = {reals({1, 2, 3, kNan}), reals({2})};
  expect_exactly({"Equal", pair}, bools({0, 1, 0, 0}));
  expect_exactly({"Less", pair}, bools({1, 0, 0, 0}));
  expect_exactly({"LessOrEqual", pair}, bools({1, 1, 0, 0}));
  expect_exactly({"Greater", pair}, bools({0, 0, 1, 0}));
  expect_exactly({"GreaterOrEqual", pair}, bools({0, 1, 1, 0}));
  const Tensor odd = reals({kInf, -kInf, kNan, 0});
  expect_exactly({"IsNaN", {odd}}, bools({0, 0, 1, 0}));
  expect_exactly({"IsInf", {odd}, {{"detect_positive", 0}}}, bools({0, 1, 0, 0}));

  // Any byte but 0 is true.
  const std::vector<std::optional<Tensor>> truths = {bools({0, 0, 2, 2}), bools({0, 1, 0, 1})};
  expect_exactly({"And", truths}, bools({0, 0, 0, 1}));
  expect_exactly({"Or", truths}, bools({0, 1, 1, 1}));
  expect_exactly({"Xor", truths}, bools({0, 1, 1, 0}));
  expect_exactly({"Equal", truths}, bools({1, 0, 0, 1}));
  expect_exactly({"Not", {truths[0]}}, bools({1, 1, 0, 0}));
  expect_exactly({"Where", {bools({2, 0}).reshaped({2, 1}), ints({1, 2}), ints({-1})}},
                 int64s({2, 2}, {1, 2, -1, -1}));
  expect_error({"Where", {bools({1}), ints({1}), reals({1})}}, "input 2 is float32");
}

TEST(Cast, IsDefinedOutOfRange) {
  const Tensor values = reals({-1.9, 300, kNan, kInf, -kInf, 0});
  expect_exactly(cast(values, DType::kInt64), ints({-1, 300, 0, kHighest, kLowest, 0}));
  expect_exactly(cast(values, DType::kUint8), list<uint8_t>({255, 44, 0, 255, 0, 0}));
  expect_exactly(cast(values, DType::kBool), bools({1, 1, 1, 1, 1, 0}));
  expect_exactly(cast(ints({200, -1, 256}), DType::kInt8), list<int8_t>({-56, -1, 0}));
  expect_exactly(cast(list<uint64_t>({UINT64_MAX}), DType::kFloat32), reals({0x1p64}));
  expect_exactly({"CastLike", {bools({0, 7}), counting({2, 2})}}, reals({0, 1}));
  expect_error({"Cast", {values}, {{"to", 14}}}, "element type 14");
}

// Between each two neighbouring values of the type: the tie, and a double just to each side of it.
TEST(Cast, RoundsToTheNearestEvenSixteenBitFloat) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    const auto decode = dtype == DType::kFloat16 ? float16_to_float : bfloat16_to_float;
    std::vector<double> inputs;
    std::vector<uint16_t> expected;
    for (uint16_t low = 0; std::isfinite(decode(low)); ++low) {
      const uint16_t high = low + 1;
      const double value = decode(low);
      const double gap = std::isfinite(decode(high)) ? decode(high) - value : value - decode(low - 1);
      const double tie = value + gap / 2;
      inputs.insert(inputs.end(), {-value, std::nextafter(tie, 0.0), tie, std::nextafter(tie, 1e300)});
      expected.insert(expected.end(), {static_cast<uint16_t>(low | 0x8000), low, low % 2 ? high : low, high});
    }
    EXPECT_TRUE(values_of<uint16_t>(run(cast(must(Tensor::of({std::ssize(inputs)}, inputs)), dtype))) ==
                expected);
    const Tensor extremes = run(cast(list<double>({kNan, -kInf, 1e300, 1e-300}), dtype));
    expect_exactly(cast(extremes, DType::kFloat32), reals({kNan, -kInf, kInf, 0}));
  }
  // Just past a tie, by less than a double can tell.
  const int64_t past_tie = (int64_t{1} << 60) + (int64_t{1} << 52) + 1;
  expect_exactly(cast(run(cast(ints({past_tie, -past_tie}), DType::kBfloat16)), DType::kFloat32),
                 reals({0x1.02p60, -0x1.02p60}));
}

}  // namespace
}  // namespace cuelight::test
