#include "cuelight/actors/worker/watch_budget.h"

namespace cuelight {

WatchBudget::Limit::Limit(std::shared_ptr<WatchBudget> budget, Clock::duration time_left)
    : budget_(std::move(budget)) {
  const std::lock_guard lock(budget_->mutex_);
  place_ = budget_->limits_.insert(budget_->spent() + share_of(time_left));
}

WatchBudget::Limit::~Limit() {
  const std::lock_guard lock(budget_->mutex_);
  budget_->limits_.erase(place_);
}

WatchBudget::Spending::Spending(WatchBudget& budget) : budget_(budget) {
  const std::lock_guard lock(budget_.mutex_);
  if (budget_.spenders_++ == 0) budget_.spending_since_ = Clock::now();
}

WatchBudget::Spending::~Spending() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.spent_before_ = budget_.spent();
  budget_.spending_since_ = Clock::now();
  --budget_.spenders_;
}

WatchBudget::Clock::duration WatchBudget::spent() const {
  return spenders_ > 0 ? spent_before_ + (Clock::now() - spending_since_) : spent_before_;
}

WatchBudget::Clock::duration WatchBudget::left() const {
  const std::lock_guard lock(mutex_);
  return limits_.empty() ? Clock::duration::max() : std::max(*limits_.begin() - spent(), Clock::duration());
}

}  // namespace cuelight
