#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "server/models/joining.h"
#include "server/models/statistics.h"

namespace cuelight::server {

// Takes one model's requests to the runtime. They wait only while it has enough runs, and those that wait
// together are joined where that is proven to change no bit.
class Dispatcher {
 public:
  struct Ended {
    Result<std::vector<Tensor>> outputs;
    Clock::duration computing{};
    bool has_run = false;
  };
  struct Job {
    Inputs inputs;
    std::optional<StateSet> states;
    uint64_t priority = 0;  // The least goes first, and equal ones in the order that they came.
    Clock::time_point deadline;
    Clock::time_point start_by;  // No later than the deadline.
    std::function<bool()> is_abandoned;
    const void* conversation = nullptr;  // Jobs that share one run in turn.
    bool goes_alone = false;
    // Called once, on any thread. For a conversation, that is never within submit().
    std::function<void(const Inputs&, Ended)> done;
  };
  struct Settings {
    size_t most_running = 1;
    size_t most_waiting = 0;
    int64_t most_rows = 1;  // Of a joined run.
    std::function<void(std::string_view)> note;
  };

  Dispatcher(const Model& model, Statistics& statistics, Settings settings);
  ~Dispatcher();

  // If it is refused, `done` is not called.
  Status submit(Job job);
  bool is_idle() const;
  // Ends all jobs as cancelled, and returns when they have been told. It refuses later ones.
  void close();

 private:
  using Queue = std::multimap<uint64_t, Job>;
  using Batch = std::vector<Job>;
  struct Run {
    Batch jobs;
    std::optional<PendingRun> pending;
  };

  // These need the mutex.
  void enqueue(Job job, bool goes_first);
  Job take(Queue::iterator place);
  Batch take_overdue();
  bool may_start(const Job& job) const;
  Queue::iterator first_to_start();
  void cancel_abandoned_runs() const;
  std::vector<Queue::iterator> find_mates(Queue::iterator first_place);
  void start(Batch batch, const Inputs& inputs);

  bool try_on_this_thread(Job& job, std::unique_lock<std::mutex>& lock);
  void dispatch();
  void start_next(Queue::iterator first, std::unique_lock<std::mutex>& lock);
  void end(Batch& batch, Clock::time_point began, const Result<Outputs>& outputs, bool is_callers = false);

  const Model& model_;
  Statistics& statistics_;
  const Settings settings_;
  JoiningProofs proofs_;
  std::stop_source cancel_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Queue waiting_;
  Clock::time_point next_deadline_ = Clock::time_point::max();
  std::list<Run> runs_;  // Those that the runtime has.
  size_t running_ = 0;   // Also those that are being joined or answered.
  bool is_closed_ = false;
  size_t slow_in_a_row_ = 0;
  size_t quick_runs_needed_ = 1;  // Before a run is tried on its caller's thread.
  std::thread thread_;
};

}  // namespace cuelight::server
