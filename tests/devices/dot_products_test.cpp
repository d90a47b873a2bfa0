#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cuelight/devices/cpu/kernels/matrix/gemm.h"
#include "cuelight/runtime/tensor/float_bits.h"
#include "devices/kernel_harness.h"

// The products that have kernels for dot-product instructions. emulated_dots runs these tests too.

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
  for (const auto& [rows, depth, columns] :
       {std::array<int64_t, 3>{1, 1, 1}, {59, 131, 101}, {10, 64, 32}, {130, 20, 16}}) {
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

TEST(IntegerProduct, ConvolvesExactlyOnEachInstructionSet) {
  constexpr int64_t kChannels = 21, kSide = 11, kZero = -7;
  std::mt19937 random(2);
  const Tensor x = any_integers<int8_t>({1, kChannels, kSide, kSide}, random);
  for (const int64_t groups : {int64_t{1}, int64_t{3}, kChannels}) {
    const int64_t own = kChannels / groups;
    const Tensor w = any_integers<int8_t>({kChannels, own, 3, 3}, random);
    std::vector<int32_t> sums(x.size());
    for (int64_t at = 0; at < x.size(); ++at) {
      const int64_t filter = at / (kSide * kSide);
      for (int64_t tap = 0; tap < own * 9; ++tap) {
        const int64_t row = at / kSide % kSide + tap / 3 % 3 - 1;
        const int64_t column = at % kSide + tap % 3 - 1;
        if (std::min(row, column) < 0 || std::max(row, column) >= kSide) continue;
        const int64_t source = ((filter / own * own + tap / 9) * kSide + row) * kSide + column;
        sums[at] += static_cast<int32_t>((x.as_double(source) - kZero) * w.as_double(filter * own * 9 + tap));
      }
    }
    for_each_instruction_set([&] {
      const Tensor y = run({.op = "ConvInteger",
                            .inputs = {x, w, must(Tensor::of<int8_t>({}, {kZero}))},
                            .attributes = {{"group", groups}, {"pads", Shape{1, 1, 1, 1}}},
                            .first_constant = 1});
      EXPECT_TRUE(std::ranges::equal(y.values<int32_t>(), sums)) << groups;
    });
  }
}

// The channels give each width of chunk, with and without a last one that overlaps.
TEST(IntegerProduct, RequantizesDepthwiseAndPointwiseSumsOnEachInstructionSet) {
  constexpr int64_t kSide = 9;
  constexpr int8_t kZero = 5, kOutputZero = -3;
  std::mt19937 random(5);
  const auto scale = [](float value) { return must(Tensor::of<float>({}, {value})); };
  for (const int64_t channels : {2, 3, 7, 16, 24, 32, 58, 64, 147}) {
    for (const auto& [window, stride, weight_zero] :
         {std::array<int64_t, 3>{3, 1, 0}, {3, 2, 9}, {5, 1, 0}, {1, 1, 0}}) {
      const int64_t own = window == 1 ? channels : 1;
      const int64_t side = (kSide - 1) / stride + 1;
      const Tensor x = any_integers<int8_t>({1, channels, kSide, kSide}, random);
      const Tensor w = any_integers<int8_t>({channels, own, window, window}, random);
      std::vector<int32_t> bias(channels);
      std::vector<float> scales(channels);
      for (int64_t filter = 0; filter < channels; ++filter) {
        bias[filter] = static_cast<int32_t>(random() % 2000) - 1000;
        scales[filter] = std::ldexp(1.F, -6 - static_cast<int>(random() % 5));  // So no product is rounded.
      }
      std::vector<int8_t> right(channels * side * side);
      for (int64_t at = 0; at < std::ssize(right); ++at) {
        const int64_t filter = at / (side * side);
        double sum = bias[filter];
        for (int64_t tap = 0; tap < own * window * window; ++tap) {
          const int64_t row = at / side % side * stride + tap / window % window - window / 2;
          const int64_t column = at % side * stride + tap % window - window / 2;
          if (std::min(row, column) < 0 || std::max(row, column) >= kSide) continue;
          sum += (x.as_double(((own == 1 ? filter : tap) * kSide + row) * kSide + column) - kZero) *
                 (w.as_double(filter * own * window * window + tap) - static_cast<double>(weight_zero));
        }
        right[at] =
            static_cast<int8_t>(std::clamp(std::rint(sum * scales[filter]) + kOutputZero, -128., 127.));
      }
      Call call{
          .op = "QLinearConv",
          .inputs = {x, scale(1), must(Tensor::of<int8_t>({}, {kZero})), w,
                     must(Tensor::of({channels}, scales)),
                     must(Tensor::of<int8_t>({}, {static_cast<int8_t>(weight_zero)})), scale(1),
                     must(Tensor::of<int8_t>({}, {kOutputZero})), must(Tensor::of({channels}, bias))},
          .attributes = {
              {"group", channels / own}, {"pads", Shape(4, window / 2)}, {"strides", Shape(2, stride)}}};
      for_each_instruction_set([&] {
        for (const size_t first_constant : {1, 9}) {
          call.first_constant = first_constant;
          EXPECT_TRUE(std::ranges::equal(run(call).values<int8_t>(), right))
              << channels << " " << to_string(w.shape());
        }
      });
    }
  }
}

Tensor any_floats(const Shape& shape, std::mt19937& random) {
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return must(Tensor::of(shape, values));
}

TEST(Bfloat16Product, RoundsItsOperandsAndNothingElse) {
  std::mt19937 random(3);
  for (const auto& [rows, depth, columns] :
       {std::array<int64_t, 3>{1, 32, 200}, {59, 131, 101}, {300, 50, 7}, {9, 1100, 17}}) {
    const Tensor a = any_floats({rows, depth}, random);
    const Tensor b = any_floats({depth, columns}, random);
    for_each_instruction_set([&, rows = rows, depth = depth, columns = columns] {
      const bool rounds = cpu::can_multiply_pairs();
      const auto operand = [&](float value) -> double {
        return rounds ? bfloat16_to_float(round_to_16_bits<7>(value)) : value;
      };
      const Tensor y = run({.op = "MatMul",
                            .inputs = {a, b},
                            .first_constant = 1,
                            .form = NodeForm{.may_round_to_bfloat16 = true}});
      for (int64_t at = 0; at < rows * columns; ++at) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += operand(a.values<float>()[at / columns * depth + k]) *
                 operand(b.values<float>()[k * columns + at % columns]);
        // Rounding the operands moves a sum by about 2e-3 of that root.
        ASSERT_NEAR(y.as_double(at), sum, 1e-5 * std::sqrt(depth));
      }
    });
  }
}

TEST(HalfWeights, GiveTheBitsOfFloatsOnEachInstructionSet) {
  constexpr int64_t kDepth = 531, kColumns = 229;
  std::mt19937 random(4);
  for (const bool is_bfloat16 : {false, true}) {
    Tensor b = any_floats({kDepth, kColumns}, random);
    for (float& value : b.mutable_values<float>()) {
      if (random() % 8 == 0) value *= 1e-5F;  // Subnormal as float16.
      value =
          is_bfloat16 ? from_bfloat16(round_to_16_bits<7>(value)) : from_float16(round_to_16_bits<10>(value));
    }
    for (const int64_t rows : {1, 3, 21, 65, 270}) {
      const Tensor a = any_floats({rows, kDepth}, random);
      for_each_instruction_set([&] {
        const Tensor narrow = run({.op = "MatMul", .inputs = {a, b}, .first_constant = 1});
        EXPECT_TRUE(std::ranges::equal(narrow.bytes(), run({.op = "MatMul", .inputs = {a, b}}).bytes()))
            << rows;
      });
    }
  }
}

}  // namespace
}  // namespace cuelight::test
