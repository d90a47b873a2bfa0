#include "emulated_dots/emulation.h"

#include <gtest/gtest.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "cuelight/devices/cpu/instruction_set.h"
#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight::test {
namespace {

std::atomic<bool> has_emulated_bytes, has_emulated_pairs;

template <class Vector>
Vector vector_at(const void* bytes, size_t count = sizeof(Vector)) {
  Vector vector{};
  std::memcpy(&vector, bytes, count);
  return vector;
}

// The tests would pass on the other kernels too.
class EmulationCheck final : public testing::Environment {
  void TearDown() override {
    if (std::ranges::count(cpu::instruction_sets(), "avx2") > 0) {
      EXPECT_TRUE(has_emulated_bytes && has_emulated_pairs);
    }
  }
};
const testing::Environment* const kCheck = testing::AddGlobalTestEnvironment(new EmulationCheck);

}  // namespace

void emulate_byte_dots(const void* a, const void* b, void* sums, size_t bytes) {
  has_emulated_bytes.store(true, std::memory_order_relaxed);
  const simde__m256i result =
      simde_mm256_dpbusd_epi32(vector_at<simde__m256i>(sums, bytes), vector_at<simde__m256i>(a, bytes),
                               vector_at<simde__m256i>(b, bytes));
  std::memcpy(sums, &result, bytes);
}

void emulate_pair_dots(const void* a, const void* b, void* sums) {
  has_emulated_pairs.store(true, std::memory_order_relaxed);
  const simde__m256 result = simde_mm256_dpbf16_ps(vector_at<simde__m256>(sums), vector_at<simde__m256bh>(a),
                                                   vector_at<simde__m256bh>(b));
  std::memcpy(sums, &result, sizeof(result));
}

// SIMDe lacks this one.
void emulate_pair_up(const void* first, const void* second, void* pairs) {
  std::array<uint16_t, 16> halves{};
  for (size_t lane = 0; lane < halves.size(); ++lane)
    halves[lane] = round_to_16_bits<7>(vector_at<std::array<float, 8>>(lane < 8 ? first : second)[lane % 8]);
  std::memcpy(pairs, halves.data(), sizeof(halves));
}

}  // namespace cuelight::test
