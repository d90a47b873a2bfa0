#include "cuelight/actors/model/run_queue.h"

#include "cuelight/actors/observe/observation.h"

namespace cuelight {

RunQueue::Clock::time_point RunQueue::Entry::moved_deadline() const {
  return request->observation ? deadline + request->observation->time_on_subscribers() : deadline;
}

void RunQueue::add(RunId id, wire::Message::Submit::Reader submit, std::shared_ptr<Request> request) {
  const RunSettings settings = read_settings(submit);
  const Clock::time_point deadline = Clock::now() + settings.timeout - request->time_used;
  runs_.emplace(id, Entry{settings, std::move(request), arrivals_++, deadline});
  put_back(id);
  wake_by(deadline);
}

std::optional<RunQueue::Admitted> RunQueue::admit() {
  if (waiting_.empty()) return std::nullopt;
  const RunId id = waiting_.front();
  waiting_.pop_front();
  Entry& run = runs_.at(id);
  run.is_admitted = true;
  return Admitted{id, run.settings, *run.request};
}

std::chrono::nanoseconds RunQueue::time_used(RunId id) const {
  const Entry& run = runs_.at(id);
  return run.settings.timeout - (run.moved_deadline() - Clock::now());
}

void RunQueue::put_back(RunId id) {
  runs_.at(id).is_admitted = false;
  const auto is_ahead = [this](RunId one, RunId other) {
    const Entry& a = runs_.at(one);
    const Entry& b = runs_.at(other);
    return a.settings.priority != b.settings.priority ? a.settings.priority > b.settings.priority
                                                      : a.arrival < b.arrival;
  };
  waiting_.insert(std::ranges::upper_bound(waiting_, id, is_ahead), id);
}

void RunQueue::finish(RunId id, Result<Answer> answer) {
  auto finished = runs_.extract(id);
  Entry& run = finished.mapped();
  if (!answer && answer.error().kind == ErrorKind::kCancelled && run.interruption)
    answer = failure(run.interruption->kind, "{}; {}", run.interruption->message, answer.error().message);
  if (!run.is_admitted) waiting_.erase(std::ranges::find(waiting_, id));
  run.request->inputs.clear();
  run.request->finish(std::move(answer));
}

bool RunQueue::interrupt(RunId id, Error why) {
  const auto found = runs_.find(id);
  if (found == runs_.end() || found->second.interruption) return false;
  found->second.interruption = std::move(why);
  return true;
}

// One timer serves all runs, so a run that ends in time costs the clock nothing.
void RunQueue::wake_by(Clock::time_point deadline) {
  if (deadline >= next_check_) return;
  next_check_ = deadline;
  remind_(deadline, check_deadlines_frame());
}

std::vector<RunId> RunQueue::check_deadlines() {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (now < next_check_) return {};  // A reminder that an earlier one replaced.
  next_check_ = Clock::time_point::max();
  Clock::time_point earliest = next_check_;
  std::vector<RunId> overdue;
  for (auto& [id, run] : runs_) {
    if (run.interruption) continue;
    if (const Clock::time_point deadline = std::max(run.moved_deadline(), run.suspended_until);
        deadline > now) {
      // While a subscriber holds a run up, its deadline keeps moving, and may stay ever so near.
      earliest = std::min(earliest, run.request->observation ? std::max(deadline, now + 1ms) : deadline);
    } else {
      run.interruption = past_deadline(run.settings.timeout);
      overdue.push_back(id);
    }
  }
  wake_by(earliest);
  return overdue;
}

}  // namespace cuelight
