#include <bit>
#include <cfloat>

#include "devices/float_reference.h"

namespace cuelight::test {
namespace {

using enum Activation::Kind;

// Every magnitude of float, and densely where the functions bend. The count leaves a partial vector.
Tensor probes() {
  std::vector<float> values = {0.f, -0.f, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, 88.72f, 88.73f};
  for (uint32_t bits = 1; bits < 0x7f800000; bits += 0x7ffff) {
    values.insert(values.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)});
  }
  for (int step = -10000; step <= 10000; ++step) {
    values.insert(values.end(), {static_cast<float>(step) * 0.0007f, static_cast<float>(step) * 0.011f});
  }
  values.resize(values.size() / 16 * 16 + 19, -NAN);
  return floats({std::ssize(values)}, values);
}

// Each element is within 3e-7 of its own size, which is 2.5 to 5 units in the last place, plus `absolute`.
void expect_accurate(const Call& call, const std::function<double(double)>& function, double absolute) {
  const Tensor x = call.inputs[0].value_or(Tensor());
  for_each_instruction_set([&] {
    const Tensor y = run(call);
    for (int64_t index = 0; index < x.size(); ++index) {
      const double exact = function(x.as_double(index));
      const double actual = y.as_double(index);
      if (actual == static_cast<float>(exact) || (std::isnan(actual) && std::isnan(exact))) continue;
      ASSERT_TRUE(std::isfinite(exact) && std::abs(actual - exact) <= 3e-7 * std::abs(exact) + absolute)
          << "at " << x.as_double(index) << ": " << actual << " is off by " << actual - exact;
    }
  });
}

TEST(Activation, EveryFormIsAccurateOverAllFloats) {
  const Tensor x = probes();
  for (const Activation& activation : every_activation()) {
    SCOPED_TRACE(static_cast<int>(activation.kind));
    // These cancel on the negative side, so only their absolute error is small there.
    const Activation::Kind kind = activation.kind;
    const bool cancels = kind == kHardSigmoid || kind == kHardSwish || kind == kGelu || kind == kGeluTanh;
    expect_accurate(
        {.inputs = {x}, .form = ActivationForm{activation}, .output_type = x.type()},
        [&](double value) { return activated(activation, value); }, cancels ? 1e-7 : 1e-35);
  }
}

TEST(Activation, SigmoidAndSoftplusKeepSubnormalResults) {
  expect_accurate(
      {"Sigmoid", {probes()}}, [](double x) { return 1 / (1 + std::exp(-x)); }, FLT_TRUE_MIN);
  expect_accurate(
      {"Softplus", {random_floats({999}, 1, -110, -80)}}, [](double x) { return std::exp(x); }, FLT_TRUE_MIN);
}

TEST(Activation, ExpAndErfAreAccurateOverAllFloats) {
  expect_accurate(
      {"Exp", {probes()}}, [](double x) { return std::exp(x); }, FLT_TRUE_MIN);
  expect_accurate(
      {"Erf", {probes()}}, [](double x) { return std::erf(x); }, FLT_TRUE_MIN);
}

TEST(Activation, OperatorsReadTheirAttributesInEitherLayout) {
  struct Case {
    std::string op;
    std::vector<Attribute> attributes;
    Activation meaning;
    int opset = 21;
  };
  const std::vector<Case> cases = {
      {"Relu", {}, {kRelu}},
      {"LeakyRelu", {}, {kLeakyRelu, 0.01f}},
      {"LeakyRelu", {{"alpha", -2.f}}, {kLeakyRelu, -2}},
      {"Clip", {{"min", -1.f}, {"max", 2.f}}, {kClip, -1, 2}, 10},
      {"Clip", {{"max", 2.f}}, {kClip, -FLT_MAX, 2}, 7},
      {"Sigmoid", {}, {kSigmoid}},
      {"Tanh", {}, {kTanh}},
      {"HardSigmoid", {}, {kHardSigmoid, 0.2f, 0.5f}},
      {"HardSigmoid", {{"alpha", 0.5f}, {"beta", 0.1f}}, {kHardSigmoid, 0.5f, 0.1f}},
      {"HardSwish", {}, {kHardSwish}},
      {"Gelu", {}, {kGelu}},
      {"Gelu", {{"approximate", std::string("tanh")}}, {kGeluTanh}},
  };
  const Tensor x = with_element(random_floats({2, 3, 5, 7}, 1, -4, 4), 33, NAN);
  for (const Case& each : cases) {
    SCOPED_TRACE(each.op);
    const Tensor expected =
        tabulated(x.shape(), [&](const Shape& at) { return activated(each.meaning, element_at(x, at)); });
    for (const Layout layout : {Layout::kPlain, Layout::kChannelsLast}) {
      expect_everywhere({.op = each.op,
                         .inputs = {x},
                         .attributes = each.attributes,
                         .opset = each.opset,
                         .layout = layout},
                        expected, 1e-6);
    }
  }
}

TEST(Clip, TakesConstantAndComputedBoundsAlike) {
  const auto bound = [](float value) { return floats({}, {value}); };
  struct Case {
    std::optional<Tensor> min, max;
    std::vector<float> expected;
  };
  const std::vector<Case> cases = {
      {bound(-1), bound(2), {-1, -1, 1, NAN, 2}},        {{}, bound(2), {-FLT_MAX, -3, 1, NAN, 2}},
      {bound(0), {}, {0, 0, 1, NAN, FLT_MAX}},           {bound(3), bound(2), {2, 2, 2, NAN, 2}},
      {bound(NAN), bound(2), {NAN, NAN, NAN, NAN, NAN}},
  };
  const Tensor x = floats({5}, {-INFINITY, -3, 1, NAN, INFINITY});
  for (const Case& each : cases) {
    for (const size_t first_constant : {1, 2, 3}) {
      expect_everywhere({.op = "Clip", .inputs = {x, each.min, each.max}, .first_constant = first_constant},
                        floats({5}, each.expected), 0);
    }
  }
}

TEST(Clip, IsExactForOtherTypes) {
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  EXPECT_EQ(
      values_of<int64_t>(run({"Clip", {int64s({3}, {INT64_MIN, 5, INT64_MAX}), {}, int64s({}, {kLarge})}})),
      (std::vector<int64_t>{INT64_MIN, 5, kLarge}));
  const Tensor bytes = must(Tensor::of<uint8_t>({3}, {1, 130, 255}));
  EXPECT_EQ(values_of<uint8_t>(run({"Clip", {bytes, must(Tensor::of<uint8_t>({}, {129}))}})),
            (std::vector<uint8_t>{129, 130, 255}));
  EXPECT_EQ(values_of<int8_t>(run({"Relu", {must(Tensor::of<int8_t>({2}, {-128, 127}))}})),
            (std::vector<int8_t>{0, 127}));
  const Tensor doubles = must(Tensor::of<double>({3}, {-1e300, 1e300, INFINITY}));
  EXPECT_EQ(values_of<double>(run({"Relu", {doubles}})), (std::vector<double>{0, 1e300, INFINITY}));
  EXPECT_EQ(values_of<double>(run({"Clip", {doubles}, {{"min", 1.f}, {"max", 2.f}}, 10})),
            (std::vector<double>{1, 2, 2}));
}

TEST(Activation, RulesRefuseWhatHasNoMeaning) {
  const Tensor x = floats({2}, {1, 2});
  EXPECT_TRUE(is_refused({"Clip", {x, x}}, "must be one number"));
  EXPECT_TRUE(is_refused({"Clip", {x, int64s({}, {1})}}, "input 1 is int64"));
  EXPECT_TRUE(is_refused({"Clip", {x}, {{"min", 0.f}}}, "bounds are inputs"));
  EXPECT_TRUE(is_refused({"Clip", {x, floats({}, {0})}, {}, 10}, "bounds are attributes"));
  EXPECT_TRUE(is_refused({"Gelu", {x}, {{"approximate", std::string("fast")}}}, "not 'fast'"));
  EXPECT_TRUE(is_refused({"Tanh", {int64s({1}, {1})}}, "int64 inputs are not supported"));
}

}  // namespace
}  // namespace cuelight::test
