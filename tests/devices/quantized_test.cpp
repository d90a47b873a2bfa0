#include <gtest/gtest.h>

#include <cmath>

// What only C++ can vary: the instruction set. tests/tools/operators/test_quantized.py has the operators'
// meaning.

namespace cuelight::test {
namespace {

TEST(Quantization, LooksUpEachByteOnEachInstructionSet) {
  std::vector<uint8_t> table(256), x(777);
  for (size_t at = 0; at < table.size(); ++at) table[at] = static_cast<uint8_t>(at * 37 + 11);
  for (size_t at = 0; at < x.size(); ++at) x[at] = static_cast<uint8_t>(at * 5);
  for_each_instruction_set([&] {
    const Tensor y = run({.op = "cuelight.LookUpBytes",
                          .inputs = {must(Tensor::of({777}, x)), must(Tensor::of({256}, table))}});
    for (size_t at = 0; at < x.size(); ++at) ASSERT_EQ(y.values<uint8_t>()[at], table[x[at]]);
  });
}

TEST(Quantization, RoundsTiesToEvenAndSaturatesOnEachInstructionSet) {
  const std::vector<std::pair<float, int8_t>> pattern = {
      {1, -3}, {3, -1}, {5, -1}, {-1, -3}, {-3, -5}, {NAN, -3}, {INFINITY, 127}, {-1e30F, -128}, {260, 127}};
  constexpr int64_t kCount = 83;
  std::vector<float> x(kCount);
  std::vector<int8_t> right(kCount);
  for (int64_t index = 0; index < kCount; ++index)
    std::tie(x[index], right[index]) = pattern[index % pattern.size()];
  for_each_instruction_set([&] {
    for (const int64_t scales : {int64_t{1}, kCount}) {
      const Tensor y = run({.op = "QuantizeLinear",
                            .inputs = {must(Tensor::of({1, kCount}, x)),
                                       must(Tensor::of({scales}, std::vector<float>(scales, 2))),
                                       must(Tensor::of({scales}, std::vector<int8_t>(scales, -3)))}});
      EXPECT_TRUE(std::ranges::equal(y.values<int8_t>(), right));
    }
  });
}

TEST(Quantization, FindsTheExtremesAtAnyPlaceOnEachInstructionSet) {
  constexpr int64_t kCount = 83;
  for_each_instruction_set([&] {
    for (int64_t place = 0; place < kCount; ++place) {
      std::vector<float> x(kCount, 1);
      x[place] = -20;
      x[(place + 1) % kCount] = 490;
      const auto y = must(
          run_all({.op = "DynamicQuantizeLinear", .inputs = {must(Tensor::of({kCount}, x))}, .outputs = 3}));
      EXPECT_EQ(y[1].as_double(0), 2);
      EXPECT_EQ(y[2].as_double(0), 10);
    }
  });
}

}  // namespace
}  // namespace cuelight::test
