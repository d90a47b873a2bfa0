#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

namespace cuelight::cpu {

// Keeps the fault of a step's lowest slice, so that the message does not depend on which core was first.
class FirstFault {
 public:
  void report(int64_t slice, std::string message) {
    const std::lock_guard lock(mutex_);
    if (happened() && slice >= slice_) return;
    slice_ = slice;
    message_ = std::move(message);
    happened_.store(true, std::memory_order_relaxed);
  }
  bool happened() const { return happened_.load(std::memory_order_relaxed); }
  // Once the step's slices have ended.
  const std::string& message() const { return message_; }

 private:
  std::atomic<bool> happened_ = false;
  std::mutex mutex_;
  int64_t slice_ = 0;
  std::string message_;
};

}  // namespace cuelight::cpu
