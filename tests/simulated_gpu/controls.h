#pragma once

#include <atomic>
#include <cstdint>

namespace cuelight::test {

// What a test can see and do of the simulated GPUs. The module exports one as `cuelight_simulation`.
struct Simulation {
  std::atomic<int64_t> bytes_up = 0, bytes_down = 0, bytes_held = 0;
  std::atomic<int64_t> captures = 0, replays = 0;
  // At 0, a kernel fails. It counts those that run.
  std::atomic<int64_t> kernels_until_fault = -1;
  std::atomic<bool> faults_stick = false;  // For good, as those of a kernel do.
  std::atomic<bool> invalidates_captures = false;
  std::atomic<bool> refuses_bias = false;  // As cuBLASLt may.
  std::atomic<int64_t> queues_made = 0;
};

}  // namespace cuelight::test
