#include <gtest/gtest.h>

#include <cmath>

#include "cuelight/devices/cpu/kernels/transformer/one_query.h"
#include "devices/kernel_harness.h"

namespace cuelight::test {
namespace {

// In chunks of 128.
std::vector<float> attend_to_all(std::span<const float> queries, std::span<const float> keys,
                                 std::span<const float> values, int64_t size) {
  const int64_t heads = std::ssize(queries) / size, count = std::ssize(keys) / size;
  const int64_t chunks = ceil_div(count, 128), stride = size + 2;
  std::vector<float> results(heads * chunks * stride), y(queries.size());
  for (int64_t chunk = 0, first = 0; chunk < chunks; ++chunk, first += 128) {
    cpu::attend_to_chunk({queries.data(), &keys[first * size], &values[first * size], heads, size,
                          std::min<int64_t>(128, count - first), 1, 0},
                         {&results[chunk * stride], chunks * stride});
  }
  for (int64_t head = 0; head < heads; ++head)
    cpu::join_chunks({&results[head * chunks * stride], stride}, chunks, size, nullptr, &y[head * size]);
  return y;
}

TEST(OneQuery, AttendsAsDefinedOnEachInstructionSet) {
  for (const auto& [heads, size, count] : {std::array<int64_t, 3>{1, 1, 1}, {3, 64, 130}, {7, 83, 301}}) {
    const Tensor q = random_floats({heads, size}, 1), k = random_floats({count, size}, 2),
                 v = random_floats({count, size}, 3);
    std::vector<double> right(heads * size), sums(heads);
    for (int64_t pair = 0; pair < heads * count; ++pair) {
      const int64_t head = pair / count, key = pair % count;
      double score = 0;
      for (int64_t at = 0; at < size; ++at)
        score += q.as_double(head * size + at) * k.as_double(key * size + at);
      sums[head] += std::exp(score);
      for (int64_t at = 0; at < size; ++at)
        right[head * size + at] += std::exp(score) * v.as_double(key * size + at);
    }
    for_each_instruction_set([&, size = size] {
      const std::vector<float> y =
          attend_to_all(q.values<float>(), k.values<float>(), v.values<float>(), size);
      for (int64_t at = 0; at < std::ssize(y); ++at) ASSERT_NEAR(y[at], right[at] / sums[at / size], 1e-5);
    });
  }
}

TEST(OneQuery, KeepsExtremeValuesOnEachInstructionSet) {
  const std::vector<float> one = {1};
  for_each_instruction_set([&] {
    for (const size_t place : {1, 200}) {
      std::vector<float> keys(201, -INFINITY), values(201, 0);
      keys[0] = 0;
      keys[place] = -90;  // Its weight is subnormal.
      values[place] = 3e38F;
      EXPECT_NEAR(attend_to_all(one, keys, values, 1)[0], 3e38 * std::exp(-90.), 1e-5);
      keys[place] = 0;
      EXPECT_FLOAT_EQ(attend_to_all(one, keys, values, 1)[0], 1.5e38F);
      keys[place] = NAN;
      EXPECT_TRUE(std::isnan(attend_to_all(one, keys, values, 1)[0]));
    }
  });
}

}  // namespace
}  // namespace cuelight::test
