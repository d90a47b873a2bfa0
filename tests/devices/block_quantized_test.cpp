#include <gtest/gtest.h>

#include <random>

#include "devices/kernel_harness.h"

// What only C++ can vary: the instruction set. tests/tools/operators/test_block_quantized.py has the
// operators' meaning. Weights that are not constant take a plain loop, which is the reference here.

namespace cuelight::test {
namespace {

Tensor random_code_bytes(const Shape& shape) {
  std::mt19937 random(1);
  std::vector<uint8_t> bytes(element_count(shape));
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  return must(Tensor::of(shape, bytes));
}

// Each block of them has 127 as its largest, so rounding to int8 changes nothing.
Tensor whole_activations(int64_t rows, int64_t depth) {
  Tensor a = random_floats({rows, depth}, 2, -127, 127);
  const std::span<float> values = a.mutable_values<float>();
  for (int64_t index = 0; index < a.size(); ++index)
    values[index] = index % depth % 16 == 0 ? 127 : std::round(values[index]);
  return a;
}

Tensor run_with_packed_blocks(Call call) {
  call.first_constant = 1;
  return run(call);
}

TEST(BlockProduct, PackedWeightsGiveThePlainAnswerOnEachInstructionSet) {
  constexpr int64_t kDepth = 301, kColumns = 53;
  for (const int64_t bits : {2, 4, 8}) {
    for (const auto& [rows, block] :
         {std::array<int64_t, 2>{1, 32}, {2, 16}, {3, 256}, {4, 64}, {9, 32}, {39, 32}}) {
      const int64_t blocks = ceil_div(kDepth, block);
      const std::array<std::optional<Tensor>, 3> zero_points{
          std::nullopt, random_code_bytes({kColumns, ceil_div(blocks * bits, 8)}),
          random_floats({kColumns, blocks}, 3)};
      for (const std::optional<Tensor>& zeros : zero_points) {
        const Call call{.op = "com.microsoft.MatMulNBits",
                        .inputs = {whole_activations(rows, kDepth),
                                   random_code_bytes({kColumns, blocks, block * bits / 8}),
                                   random_floats({kColumns, blocks}, 4), zeros},
                        .attributes = {{"K", kDepth}, {"N", kColumns}, {"bits", bits}, {"block_size", block}},
                        .opset = 1};
        Call rounding = call;
        rounding.attributes.push_back({"accuracy_level", int64_t{4}});
        for_each_instruction_set([&] {
          const Tensor plain = run(call);
          EXPECT_TRUE(same_bits(run_with_packed_blocks(call), plain));
          EXPECT_TRUE(is_close(run_with_packed_blocks(rounding), plain, 1e-5));
        });
      }
    }
  }
}

TEST(BlockProduct, LooksUpLevelsOnEachInstructionSet) {
  constexpr int64_t kDepth = 96, kColumns = 52, kBlock = 64;
  for (const int64_t rows : {1, 9}) {
    const Call call{
        .op = "com.microsoft.MatMulBnb4",
        .inputs = {random_floats({rows, kDepth}, 1), random_code_bytes({kDepth * kColumns / 2}),
                   random_floats({kDepth * kColumns / kBlock}, 2)},
        .attributes = {{"K", kDepth}, {"N", kColumns}, {"block_size", kBlock}, {"quant_type", int64_t{1}}},
        .opset = 1};
    for_each_instruction_set([&] { EXPECT_TRUE(same_bits(run_with_packed_blocks(call), run(call))); });
  }
}

}  // namespace
}  // namespace cuelight::test
