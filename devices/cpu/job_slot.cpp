#include "cuelight/devices/cpu/job_slot.h"

#include "cuelight/devices/cpu/pages.h"

namespace cuelight::cpu {

std::byte* Scratch::grow(size_t bytes) {
  constexpr size_t kLeastBytes = size_t{256} << 10;  // Untouched pages cost nothing.
  bytes_ = std::max(bytes, kLeastBytes);
  memory_.reset();
  memory_ = allocate_pages(bytes_).value_or(nullptr);
  return memory_.get();
}

void Job::run(int64_t index, Scratch& scratch) const noexcept {
  Slice own = slice;
  own.index = index;
  try {
    own.scratch = scratch.at_least(kernel->scratch_bytes);
    if (own.scratch) return kernel->run(own);
  } catch (const Stopped&) {
    return;
  } catch (const std::bad_alloc&) {
  }
  own.fail("out of memory");  // Short enough to need none.
}

void JobSlot::post(const Job& job, int width) {
  const auto slices = static_cast<uint64_t>(job.kernel->slices);
  job_ = job;
  unfinished_.store(job.kernel->slices, std::memory_order_relaxed);
  width_.store(width, std::memory_order_relaxed);
  for (int rank = 0; rank < width; ++rank) {
    const uint64_t begin = (slices * rank + width - 1) / width;
    const uint64_t end = (slices * (rank + 1) + width - 1) / width;
    ranges_[rank].begin_and_end.store(begin << 32 | end, std::memory_order_release);
  }
}

std::optional<int64_t> JobSlot::claim(Range& range, bool from_front) {
  uint64_t seen = range.begin_and_end.load(std::memory_order_relaxed);
  while (true) {
    const uint64_t begin = seen >> 32;
    const uint64_t end = seen & UINT32_MAX;
    if (begin == end) return std::nullopt;
    const uint64_t rest = from_front ? seen + (uint64_t{1} << 32) : seen - 1;
    if (range.begin_and_end.compare_exchange_weak(seen, rest, std::memory_order_acquire,
                                                  std::memory_order_relaxed)) {
      return from_front ? begin : end - 1;
    }
  }
}

bool JobSlot::run_one(int rank, Scratch& scratch) {
  const int width = width_.load(std::memory_order_relaxed);
  if (rank >= width) return false;
  for (int distance = 0; distance < width; ++distance) {
    Range& range = ranges_[(rank + distance) % width];
    const std::optional<int64_t> index = claim(range, distance == 0);
    if (!index) continue;
    // Only a claim makes job_ safe to read: the leader leaves it alone until that slice has ended.
    int64_t ended = 1;
    if (job_.is_stopped()) [[unlikely]] {
      const uint64_t rest = range.begin_and_end.exchange(0, std::memory_order_relaxed);
      ended += static_cast<int64_t>((rest & UINT32_MAX) - (rest >> 32));
    } else {
      const StopScope stop_scope(*job_.stop);
      job_.run(*index, scratch);
    }
    if (unfinished_.fetch_sub(ended) == ended) done_.raise();
    return true;
  }
  return false;
}

void JobSlot::wait_until_done() {
  done_.wait([this] { return unfinished_.load() == 0; });
}

}  // namespace cuelight::cpu
