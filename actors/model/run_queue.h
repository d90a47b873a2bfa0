#pragma once

#include <deque>
#include <map>

#include "cuelight/actors/model/request.h"

namespace cuelight {

// Of one model on one device. Each run pins an arena; later callers queue.
constexpr size_t kMaxRunsInFlight = 4;

// A model's runs, from their submit to their one answer: which is next, and which is overdue.
class RunQueue {
 public:
  using Clock = std::chrono::steady_clock;
  // Sends the frame to the model's actor at that time.
  using Remind = std::function<void(Clock::time_point, Frame)>;

  // What it refers to lasts until finish().
  struct Admitted {
    RunId id;
    const RunSettings& settings;
    Request& request;
  };

  explicit RunQueue(Remind remind) : remind_(std::move(remind)) {}

  void add(RunId id, wire::Message::Submit::Reader submit, std::shared_ptr<Request> request);
  // The first that waits.
  std::optional<Admitted> admit();
  // For an admitted run, to wait again in its old place.
  void put_back(RunId id);
  // How many there have been, with this one.
  int count_failed_attempt(RunId id) { return ++runs_.at(id).failed_attempts; }
  // Of those, the ones in which its worker died.
  void count_death(RunId id) { ++runs_.at(id).deaths; }
  int deaths(RunId id) const { return runs_.at(id).deaths; }
  // An error of kCancelled only tells what an interrupted run was doing, and follows the reason.
  void finish(RunId id, Result<Answer> answer);

  // These interrupt a run once, and the caller has to end it.
  bool interrupt(RunId id, Error why);
  bool cancel(RunId id) { return interrupt(id, {ErrorKind::kCancelled, "the run was cancelled"}); }
  std::vector<RunId> check_deadlines();

  // For time that a run has spent on subscribers elsewhere.
  void extend_deadline(RunId id, std::chrono::nanoseconds by) { runs_.at(id).deadline += by; }
  // Another process enforces its deadline until then.
  void suspend_deadline(RunId id, Clock::time_point until) { runs_.at(id).suspended_until = until; }

  const std::deque<RunId>& waiting() const { return waiting_; }
  std::chrono::nanoseconds time_used(RunId id) const;

 private:
  struct Entry {
    RunSettings settings;
    std::shared_ptr<Request> request;
    uint64_t arrival = 0;
    Clock::time_point deadline;
    Clock::time_point suspended_until;
    bool is_admitted = false;
    int failed_attempts = 0;
    int deaths = 0;
    std::optional<Error> interruption;

    Clock::time_point moved_deadline() const;
  };

  void wake_by(Clock::time_point deadline);

  Remind remind_;
  std::map<RunId, Entry> runs_;
  uint64_t arrivals_ = 0;
  std::deque<RunId> waiting_;  // By priority, and then arrival.
  Clock::time_point next_check_ = Clock::time_point::max();
};

}  // namespace cuelight
