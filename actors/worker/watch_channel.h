#pragma once

#include "cuelight/actors/worker/link_channel.h"
#include "cuelight/actors/worker/watch_budget.h"

namespace cuelight {

// To a watcher's subscriber. The runs are another client's, so they wait for it only briefly, and then drop
// their reports. A run that has dropped one drops the rest too, so that no node is blamed for what a dropped
// report would have explained. Its end is still told, if anything else of it was.
class WatchChannel final : public LinkChannel {
 public:
  struct Counts {
    uint64_t made = 0;  // Sent or dropped.
    uint64_t dropped = 0;
  };

  WatchChannel(Interest interest, ActorRef link, uint64_t subscription, std::shared_ptr<WatchBudget> budget)
      : LinkChannel(std::move(interest), std::move(link), subscription), budget_(std::move(budget)) {}

  void send(RunId run, Report report, const std::stop_token& cancel) override;
  void prepare_report(uint64_t run, const std::function<void()>& work) override;
  Counts counts() const;

 private:
  struct Progress {
    bool has_sent = false;
    bool has_dropped = false;
  };

  bool has_dropped(uint64_t run) const;
  bool send_in_time(RunId run, Report& report, const std::stop_token& cancel);
  Progress count(uint64_t run, bool is_sent);

  std::shared_ptr<WatchBudget> budget_;
  std::atomic<std::chrono::nanoseconds::rep> waited_ = 0;  // Since the watcher last caught up.
  mutable std::mutex counts_mutex_;
  std::map<uint64_t, Progress> runs_;
  Counts counts_;
};

}  // namespace cuelight
