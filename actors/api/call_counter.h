#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "cuelight/messages/result.h"

namespace cuelight {

// Counts the calls that are using a model, so that an unload can wait for them.
class CallCounter {
  struct Leave {
    void operator()(CallCounter* gate) const {
      const std::lock_guard lock(gate->mutex_);
      if (--gate->inside_ == 0 && gate->is_closed_) gate->emptied_.notify_all();
    }
  };

 public:
  using Pass = std::unique_ptr<CallCounter, Leave>;
  // Each holds its inputs, so a producer that never waits must meet an end somewhere.
  static constexpr size_t kMostInside = 65536;

  Result<Pass> enter() {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return invalid("the model has been unloaded");
    if (inside_ == kMostInside)
      return unavailable("{} runs of the model are pending; wait for some", inside_);
    ++inside_;
    return Pass(this);
  }

  bool is_closed() {
    const std::lock_guard lock(mutex_);
    return is_closed_;
  }

  bool is_empty() {
    const std::lock_guard lock(mutex_);
    return inside_ == 0;
  }

  // Returns when all have left.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    emptied_.wait(lock, [this] { return inside_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  size_t inside_ = 0;
  bool is_closed_ = false;
};

}  // namespace cuelight
