#pragma once

#include <atomic>

#include "cuelight/actors/info.h"

namespace cuelight {

// Bytes in use, and their peak. Safe from any thread.
class UsageCounter {
 public:
  void add(size_t bytes) {
    const size_t now = bytes_ += bytes;
    for (size_t peak = peak_; peak < now && !peak_.compare_exchange_weak(peak, now);) {
    }
  }
  void subtract(size_t bytes) { bytes_ -= bytes; }
  MemoryUse read() const {
    const size_t now = bytes_;
    return {now, std::max<size_t>(now, peak_)};
  }

 private:
  std::atomic<size_t> bytes_ = 0;
  std::atomic<size_t> peak_ = 0;
};

}  // namespace cuelight
