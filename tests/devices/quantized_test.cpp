#include <gtest/gtest.h>

#include <cmath>
#include <random>

// What only C++ can vary: the instruction set. tests/tools/operators/test_quantized.py has the operators'
// meaning.

namespace cuelight::test {
namespace {

template <class T>
Tensor any_integers(const Shape& shape, std::mt19937& random) {
  std::vector<T> values(element_count(shape));
  for (T& value : values) value = static_cast<T>(random());
  return must(Tensor::of(shape, values));
}

TEST(IntegerProduct, IsExactOnEachInstructionSet) {
  std::mt19937 random(1);
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{1, 1, 1}, {59, 131, 101}, {10, 64, 32}}) {
    const Tensor a = any_integers<uint8_t>({rows, depth}, random);
    const Tensor b = any_integers<int8_t>({depth, columns}, random);
    const Tensor a_zero = any_integers<uint8_t>({}, random);
    const Tensor b_zeros = any_integers<int8_t>({columns}, random);
    std::vector<int32_t> sums(rows * columns);
    for (int64_t index = 0; index < rows * columns; ++index) {
      for (int64_t k = 0; k < depth; ++k) {
        sums[index] +=
            (a.values<uint8_t>()[index / columns * depth + k] - a_zero.values<uint8_t>()[0]) *
            (b.values<int8_t>()[k * columns + index % columns] - b_zeros.values<int8_t>()[index % columns]);
      }
    }
    for_each_instruction_set([&] {
      for (const size_t first_constant : {1, 4}) {
        const Tensor y =
            run({.op = "MatMulInteger", .inputs = {a, b, a_zero, b_zeros}, .first_constant = first_constant});
        EXPECT_TRUE(std::ranges::equal(y.values<int32_t>(), sums));
      }
    });
  }
}

// x86's products of bytes saturate where two neighbouring weights add up to more than 128.
TEST(IntegerProduct, DoesNotSaturateWhereverALargePairOfWeightsIs) {
  constexpr int64_t kDepth = 12, kColumns = 35;
  const Tensor a = must(Tensor::of({5, kDepth}, std::vector<uint8_t>(5 * kDepth, 255)));
  for_each_instruction_set([&] {
    for (const int sum : {128, 129, 254, -128, -129, -256}) {
      for (int64_t place = 0; place < kDepth / 2 * kColumns; place += 11) {
        const int64_t column = place % kColumns;
        const int64_t at = place / kColumns * 2 * kColumns + column;
        std::vector<int8_t> b(kDepth * kColumns, 3);
        b[at] = static_cast<int8_t>(sum / 2);
        b[at + kColumns] = static_cast<int8_t>(sum - sum / 2);
        const Tensor y = run({.op = "MatMulInteger", .inputs = {a, must(Tensor::of({kDepth, kColumns}, b))}});
        for (int64_t index = 0; index < y.size(); ++index)
          ASSERT_EQ(y.as_double(index), 255 * (3 * (kDepth - 2) + (index % kColumns == column ? sum : 6)));
      }
    }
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
