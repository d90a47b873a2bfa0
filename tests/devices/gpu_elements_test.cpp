// What no operator's test reaches of the GPU's kernels. tests/tools/gpu/test_gpu_steps.py has the rest.

#include <gtest/gtest.h>

#include "cuelight/devices/cuda/kernels/walk.h"
#include "devices/kernel_harness.h"

namespace cuelight::test {
namespace {

// Each value, the midpoint to the next, and the float32 on either side of that.
TEST(GpuElements, HalvesAreConvertedAsOnTheCpu) {
  for (const DType half : {DType::kFloat16, DType::kBfloat16}) {
    const auto widened = half == DType::kFloat16 ? float16_to_float : bfloat16_to_float;
    std::vector<float> values = {65520, std::nextafter(65520.F, 0.F), 3.4e38F};
    for (int bits = 0; bits <= UINT16_MAX; ++bits) {
      const auto stored = static_cast<uint16_t>(bits);
      const float value = widened(stored);
      const auto loaded = cuda::load<float>(&stored, half, 0);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(loaded)
                                    : loaded == value && std::signbit(loaded) == std::signbit(value))
          << bits;
      const float middle = value / 2 + widened(stored + 1) / 2;
      values.insert(values.end(),
                    {value, middle, std::nextafter(middle, -INFINITY), std::nextafter(middle, INFINITY)});
    }
    const Tensor right = run({.op = "Cast",
                              .inputs = {floats({std::ssize(values)}, values)},
                              .attributes = {{"to", static_cast<int64_t>(half)}}});
    for (size_t index = 0; index < values.size(); ++index) {
      uint16_t bits = 0;
      cuda::store(&bits, half, 0, values[index]);
      ASSERT_TRUE(std::isnan(values[index]) ? std::isnan(widened(bits))
                                            : bits == right.values<uint16_t>()[index])
          << values[index];
    }
  }
}

TEST(GpuElements, AWalkGoesPastFourBillionElements) {
  constexpr int64_t kLong = int64_t{5} << 32;
  const cuda::Walk<1> walk{3, {7, kLong, 3}, {{{1}}, {{100}}, {{10}}}};
  EXPECT_EQ(walk.count(), 21 * kLong);
  EXPECT_EQ(walk.at((6 * kLong + kLong - 1) * 3 + 2).of[0], 6 + 100 * (kLong - 1) + 20);
  EXPECT_EQ(walk.at(3 * 4 + 1).of[0], 410);
}

}  // namespace
}  // namespace cuelight::test
