#include "cuelight/actors/worker/watch_channel.h"

namespace cuelight {
namespace {

// Enough to write one run's dump of a large network. A watcher that stays behind for longer would set the
// pace of all clients, so runs wait no more until it has caught up.
constexpr std::chrono::nanoseconds kLongestWaitForAWatcher = std::chrono::seconds(2);
// A run with a nearer deadline may begin during a wait.
constexpr std::chrono::nanoseconds kBudgetCheckInterval = std::chrono::milliseconds(10);

}  // namespace

void WatchChannel::send(RunId run, Report report, const std::stop_token& cancel) {
  const uint64_t number = std::visit([](const auto& kind) { return kind.run; }, report);
  const bool is_last = std::holds_alternative<RunReport>(report);
  const bool is_sent = (is_last || !has_dropped(number)) && send_in_time(run, report, cancel);
  const Progress progress = count(number, is_sent);
  if (!is_last) return;
  if (!is_sent && progress.has_sent) {
    const RunReport& whole = std::get<RunReport>(report);
    send_past_credit(
        run, RunReport{.run = number, .outcome = whole.outcome, .begin = whole.begin, .end = whole.end});
    count(number, true);
  }
  const std::lock_guard lock(counts_mutex_);
  runs_.erase(number);
}

void WatchChannel::prepare_report(uint64_t run, const std::function<void()>& work) {
  if (has_dropped(run) || budget_->left().count() == 0) {
    count(run, false);
    return;
  }
  const WatchBudget::Spending spending(*budget_);
  work();
}

bool WatchChannel::send_in_time(RunId run, Report& report, const std::stop_token& cancel) {
  if (has_caught_up()) waited_ = 0;
  if (try_to_send(run, report, {})) return true;
  const WatchBudget::Spending spending(*budget_);
  while (!cancel.stop_requested()) {
    const auto timeout = std::min({kBudgetCheckInterval, budget_->left(),
                                   kLongestWaitForAWatcher - std::chrono::nanoseconds(waited_.load())});
    if (timeout.count() <= 0) break;
    const Instant began = std::chrono::steady_clock::now();
    const bool is_sent = try_to_send(run, report, timeout);
    waited_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count();
    if (is_sent) return true;
  }
  return false;
}

bool WatchChannel::has_dropped(uint64_t run) const {
  const std::lock_guard lock(counts_mutex_);
  const auto found = runs_.find(run);
  return found != runs_.end() && found->second.has_dropped;
}

WatchChannel::Progress WatchChannel::count(uint64_t run, bool is_sent) {
  const std::lock_guard lock(counts_mutex_);
  ++counts_.made;
  if (!is_sent) ++counts_.dropped;
  Progress& progress = runs_[run];
  (is_sent ? progress.has_sent : progress.has_dropped) = true;
  return progress;
}

WatchChannel::Counts WatchChannel::counts() const {
  const std::lock_guard lock(counts_mutex_);
  return counts_;
}

}  // namespace cuelight
