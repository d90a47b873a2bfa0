#pragma once

#include <atomic>
#include <vector>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/signal.h"

namespace cuelight::cpu {

constexpr size_t kCacheLineBytes = 64;

// One thread's working memory. It grows to the largest need, and stays there unless that is exceptional.
class Scratch {
 public:
  // A job that needs more takes far longer than mapping it again does. Only more counts against a memory cap.
  static constexpr size_t kMostKeptBytes = size_t{8} << 20;

  // Null if there is not that much memory.
  std::byte* at_least(size_t bytes) { return bytes <= bytes_ && memory_ ? memory_.get() : grow(bytes); }
  // Between jobs.
  void release_if_large() {
    if (bytes_ > kMostKeptBytes) [[unlikely]]
      *this = {};
  }

 private:
  std::byte* grow(size_t bytes);

  std::shared_ptr<std::byte> memory_;
  size_t bytes_ = 0;
};

// A step in one run.
struct Job {
  const Kernel* kernel = nullptr;
  Slice slice{};  // All but its index and scratch.
  const std::atomic<bool>* stop = nullptr;

  bool is_stopped() const { return stop->load(std::memory_order_relaxed); }
  // It may not unwind, as other cores may be using the job.
  void run(int64_t index, Scratch& scratch) const noexcept;
};

// Where a launch's leader posts one step at a time for its helpers. The step ends when its slices have,
// not when all helpers have come by, so a helper that is asleep or has no CPU holds nobody up. Slots live
// as long as the threads do, so one that comes late finds either no slice or a valid one.
class JobSlot {
 public:
  static constexpr int64_t kMaxSlices = UINT32_MAX;

  explicit JobSlot(int cores) : ranges_(cores) {}

  // Splits the slices into `width` contiguous ranges, so that a core keeps to the data in its own cache.
  void post(const Job& job, int width);
  // Runs a slice from the front of the range at `rank`, or else from the back of another. False if none is
  // left. Once the run is stopped, it drops the rest of that range.
  bool run_one(int rank, Scratch& scratch);
  void wait_until_done();

 private:
  struct alignas(kCacheLineBytes) Range {
    std::atomic<uint64_t> begin_and_end = 0;
  };
  static std::optional<int64_t> claim(Range& range, bool from_front);

  Job job_;
  std::atomic<int> width_ = 0;
  std::vector<Range> ranges_;
  alignas(kCacheLineBytes) std::atomic<int64_t> unfinished_ = 0;
  Signal done_;
};

}  // namespace cuelight::cpu
