#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>

#include "cuelight/messages/result.h"

// How a long slice sees a deadline or a cancel. Stopping unwinds the slice, so the helpers that kernels share
// need no argument or result for it. Nobody reads the outputs of a stopped step.

namespace cuelight::cpu {

// In elements of simple work. It takes a millisecond or two even if each element misses the cache.
constexpr int64_t kWorkPerStopCheck = 16384;

// Counts `work` that the slice has done, and throws Stopped if its run has been stopped. It costs a call, so
// it belongs outside the innermost loop. Outside a StopScope it does nothing.
void stop_point(int64_t work = kWorkPerStopCheck);

// For code on vectors. The call would show in the time of a tiny product, so its caller has to count those.
inline void stop_point_after_multiply_adds(int64_t count) {
  constexpr int64_t kPerUnitOfWork = 64;
  if (count >= 16 * kPerUnitOfWork) stop_point(count / kPerUnitOfWork);
}

// Calls body(begin, end) for runs of [0, count) in order, with stop points between them. Each index is that
// much `work`. A loop of one run has no stop point, so a loop around it needs its own.
template <class Body>
[[gnu::always_inline]] inline void for_each_chunk(int64_t count, int64_t work, Body body) {
  const int64_t chunk = kWorkPerStopCheck / std::clamp<int64_t>(work, 1, kWorkPerStopCheck);
  for (int64_t begin = 0; begin < count; begin += chunk) {
    if (begin > 0) [[unlikely]]
      stop_point();
    body(begin, std::min(count, begin + chunk));
  }
}
template <class Body>
[[gnu::always_inline]] inline void for_each_chunk(int64_t count, Body body) {
  for_each_chunk(count, 1, body);
}

// Likewise, calls body(index) for each index.
template <class Body>
[[gnu::always_inline]] inline void for_each_index(int64_t count, int64_t work, Body body) {
  for_each_chunk(
      count, work, [&](int64_t begin, int64_t end) __attribute__((always_inline)) {
        for (int64_t index = begin; index < end; ++index) body(index);
      });
}
template <class Body>
[[gnu::always_inline]] inline void for_each_index(int64_t count, Body body) {
  for_each_index(count, 1, body);
}

// A memcpy with stop points.
inline void copy_in_chunks(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kChunkBytes = int64_t{4} << 20;  // Long enough for memcpy to use its fastest way.
  for (; bytes > kChunkBytes; bytes -= kChunkBytes, to += kChunkBytes, from += kChunkBytes) {
    std::memcpy(to, from, kChunkBytes);
    stop_point();
  }
  std::memcpy(to, from, bytes);
}

// Whoever calls a kernel catches this.
struct Stopped {
  Error error;
};

// While it lasts, it tells this thread's stop points what to watch. Its argument must outlive it.
class StopScope {
 public:
  explicit StopScope(const std::atomic<bool>& is_stopped);
  explicit StopScope(const std::function<Status()>& stop_check);  // An empty one never stops.
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

 private:
  friend void stop_point(int64_t work);

  StopScope* outer_;
  const std::atomic<bool>* is_stopped_ = nullptr;
  const std::function<Status()>* stop_check_ = nullptr;
  int64_t work_ = 0;  // Since the last check.
};

}  // namespace cuelight::cpu
