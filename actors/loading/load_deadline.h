#pragma once

#include "cuelight/actors/options.h"

namespace cuelight {

// The timeout and the stop token of a load, from its start.
class LoadDeadline {
 public:
  using Clock = std::chrono::steady_clock;

  LoadDeadline() = default;
  explicit LoadDeadline(const ModelOptions& options) : timeout_(options.timeout), cancel_(options.cancel) {}

  Status check() const {
    if (cancel_.stop_requested()) return failure(ErrorKind::kCancelled, "the load was cancelled");
    if (!timeout_ || Clock::now() - begin_ < *timeout_) return {};
    return failure(ErrorKind::kTimedOut, "the load passed its deadline of {:g} s",
                   std::chrono::duration<double>(*timeout_).count());
  }

  // For a request that the load makes. With no timeout, that of a run.
  std::chrono::nanoseconds time_left() const {
    if (!timeout_) return RunOptions().timeout;
    return std::max(*timeout_ - (Clock::now() - begin_), std::chrono::nanoseconds(1));
  }
  Clock::time_point end() const {
    return timeout_ && *timeout_ < Clock::time_point::max() - begin_ ? begin_ + *timeout_
                                                                     : Clock::time_point::max();
  }
  const std::stop_token& cancel() const { return cancel_; }

 private:
  Clock::time_point begin_ = Clock::now();
  std::optional<std::chrono::nanoseconds> timeout_;
  std::stop_token cancel_;
};

}  // namespace cuelight
