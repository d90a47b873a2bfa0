#pragma once

#include <deque>
#include <map>

#include "cuelight/actors/run.h"

namespace cuelight {

constexpr size_t kMaxRunsInFlight =
    4;  // Of one model on one device. Each run pins an arena; later callers queue.

// A model's runs, from their submit to their one answer: whose turn it is, and whose time is up.
class RunQueue {
 public:
  using Clock = std::chrono::steady_clock;
  // Sends the frame to the model's actor at that time.
  using Remind = std::function<void(Clock::time_point, Frame)>;

  // What it refers to lasts until finish().
  struct Admitted {
    RunId id;
    const Terms& terms;
    Request& request;
  };

  explicit RunQueue(Remind remind) : remind_(std::move(remind)) {}

  void add(RunId id, wire::Message::Submit::Reader submit, std::shared_ptr<Request> request);
  // The first that waits and whose stream is not taken.
  std::optional<Admitted> admit();
  // For an admitted run, to wait again in its old place.
  void put_back(RunId id);
  // An error of kCancelled only tells what an interrupted run was doing, and follows the reason.
  void finish(RunId id, Result<Answer> answer);

  // These two interrupt a run once, and the caller has to end it.
  bool cancel(RunId id);
  std::vector<RunId> check_deadlines();
  bool is_interrupted(RunId id) const { return runs_.at(id).interruption.has_value(); }

  const std::deque<RunId>& waiting() const { return waiting_; }
  std::chrono::nanoseconds time_used(RunId id) const;
  int attempts(RunId id) const { return runs_.at(id).attempts; }

 private:
  struct Entry {
    Terms terms;
    std::shared_ptr<Request> request;
    Clock::time_point deadline;
    bool is_admitted = false;
    int attempts = 0;
    std::optional<Error> interruption;

    Clock::time_point moved_deadline() const;
  };

  void free_stream(Entry& run);
  void wake_by(Clock::time_point deadline);

  Remind remind_;
  std::map<RunId, Entry> runs_;
  std::deque<RunId> waiting_;            // By priority, and then arrival.
  std::vector<uint64_t> taken_streams_;  // The callers' streams of the admitted runs.
  Clock::time_point next_check_ = Clock::time_point::max();
};

}  // namespace cuelight
