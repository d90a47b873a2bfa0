#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "cuelight/messages/result.h"

namespace cuelight {

// Counts the calls that are using a model or a runtime, so that its end can wait for them.
class CallCounter {
  struct Leave {
    void operator()(CallCounter* counter) const {
      const std::lock_guard lock(counter->mutex_);
      if (--counter->count_ == 0 && counter->is_closed_) counter->emptied_.notify_all();
    }
  };

 public:
  using Guard = std::unique_ptr<CallCounter, Leave>;
  // Each holds its inputs, so a producer that never waits must meet an end somewhere.
  static constexpr size_t kMostCalls = 65536;

  Result<Guard> enter() {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return invalid("the model has been unloaded");
    if (count_ == kMostCalls) return unavailable("{} runs of the model are pending; wait for some", count_);
    ++count_;
    return Guard(this);
  }

  bool is_closed() {
    const std::lock_guard lock(mutex_);
    return is_closed_;
  }

  bool is_empty() {
    const std::lock_guard lock(mutex_);
    return count_ == 0;
  }

  // Refuses new calls, and returns when all others have ended.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    emptied_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  size_t count_ = 0;
  bool is_closed_ = false;
};

}  // namespace cuelight
