#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <set>

namespace cuelight {

// How much time a worker may still give to its watchers. A run that works or waits for one keeps its cores,
// so that time counts against every run that the worker has begun. Safe from any thread.
class WatchBudget {
 public:
  using Clock = std::chrono::steady_clock;

  // Of the time that a run has left. Most of it stays for the run itself.
  static constexpr Clock::duration share_of(Clock::duration time_left) { return time_left / 4; }

  // A run's limit, for as long as this lives.
  class Limit {
   public:
    Limit(std::shared_ptr<WatchBudget> budget, Clock::duration time_left);
    Limit(const Limit&) = delete;
    Limit& operator=(const Limit&) = delete;
    ~Limit();

   private:
    std::shared_ptr<WatchBudget> budget_;
    std::multiset<Clock::duration>::iterator place_;
  };

  // Time goes to watchers for as long as any of these lives.
  class Spending {
   public:
    explicit Spending(WatchBudget& budget);
    Spending(const Spending&) = delete;
    Spending& operator=(const Spending&) = delete;
    ~Spending();

   private:
    WatchBudget& budget_;
  };

  Clock::duration left() const;

 private:
  Clock::duration spent() const;  // Under the lock.

  mutable std::mutex mutex_;
  std::multiset<Clock::duration> limits_;  // On spent().
  Clock::duration spent_before_{};
  Clock::time_point spending_since_;
  int spenders_ = 0;
};

}  // namespace cuelight
