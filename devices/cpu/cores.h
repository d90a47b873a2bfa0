#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cuelight/devices/cpu/job_slot.h"

namespace cuelight::cpu {

// A CPU device's threads. There is one for each core, but a caller that leads a launch replaces one.
class Cores {
  struct Worker;
  struct TeamState;

 public:
  static Result<std::unique_ptr<Cores>> create(int count);
  ~Cores();

  // Calls `work` on an idle thread, or on the next that becomes so.
  void start(std::function<void()> work);

  // The calling thread and up to `size - 1` helpers, for the length of a launch.
  class Team {
   public:
    Team(Cores& cores, int size);
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;
    ~Team();

    // Returns when all the job's slices have ended. The caller has a StopScope for the job's flag.
    void run(const Job& job, int cores);

   private:
    Cores& cores_;
    TeamState& state_;
    int size_;
  };

 private:
  explicit Cores(int count);

  void serve(Worker& worker);
  TeamState& take_state();
  void add_helpers(TeamState& team, size_t helpers);
  void release_helpers(TeamState& team);
  // With the mutex held.
  void assign_or_idle(Worker& worker);

  int count_;
  std::atomic<bool> closing_ = false;
  std::vector<std::unique_ptr<Worker>> workers_;

  std::mutex mutex_;
  std::vector<Worker*> idle_;  // The last is the likeliest to be still spinning.
  std::deque<std::function<void()>> queued_;
  std::vector<std::unique_ptr<TeamState>> states_;
  std::vector<TeamState*> free_states_;
};

}  // namespace cuelight::cpu
