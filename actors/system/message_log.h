#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "cuelight/dump/subscriber.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

// Collects the messages of the runs that are being recorded. Each is noted before it is handled, so a
// cause always comes before its effects.
class MessageLog {
 public:
  void open(RunId run) {
    const std::lock_guard lock(mutex_);
    runs_[run];
    is_in_use_ = true;
  }

  void note(RunId run, const std::string& actor, const Frame& frame) {
    if (!is_in_use_.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    if (const auto found = runs_.find(run); found != runs_.end())
      found->second.push_back({actor, frame.words_only()});
  }

  // Empty for a run that is not open.
  std::vector<RunMessage> close(RunId run) {
    const std::lock_guard lock(mutex_);
    const auto closed = runs_.extract(run);
    is_in_use_ = !runs_.empty();
    return closed ? std::move(closed.mapped()) : std::vector<RunMessage>();
  }

 private:
  std::atomic<bool> is_in_use_ = false;
  std::mutex mutex_;
  std::map<RunId, std::vector<RunMessage>> runs_;
};

}  // namespace cuelight
